#include "controller/watch/monitor.h"

#include <malloc.h>

#include "controller/rollout/steady_time.h"
#include "controller/watch/metrics.h"

namespace gpuform::controller {
namespace {

// In milliseconds.
constexpr int64_t kReadRolloutsEvery = 500;
constexpr int64_t kRetryAfter = 5000;
constexpr int64_t kPruneEvery = 600000;

}  // namespace

Monitor::Monitor(const std::vector<Host>& hosts, Options options, std::unique_ptr<ServeStore> store,
                 std::map<std::string, ServeStore::KnownHost> known, RetentionClock retention_clock)
    : options_(std::move(options)),
      store_(std::move(store)),
      started_at_(SteadyNow()),
      fleet_state_(hosts, std::move(known)),
      rollouts_(options_.state_folder, options_.render_rollout),
      retention_clock_(retention_clock),
      retention_advanced_at_(started_at_) {}

StatusOr<std::unique_ptr<Monitor>> Monitor::Open(const std::vector<Host>& hosts, Options options) {
  ASSIGN_OR_RETURN(auto store, ServeStore::Open(options.state_folder));
  ASSIGN_OR_RETURN(auto known, store->Hosts());
  ASSIGN_OR_RETURN(const RetentionClock retention_clock, store->LoadRetentionClock(Now()));
  return std::unique_ptr<Monitor>(
      new Monitor(hosts, std::move(options), std::move(store), std::move(known), retention_clock));
}

Monitor::~Monitor() {
  notifier_.reset();
  // A monitor that never ran its tasks has nothing to store.
  if (storing_.done_at != 0) RecordRun(storing_, Store(true, Now()), Now());
}

Status Monitor::StartAlerts() {
  if (!options_.webhook) return OkStatus();
  ASSIGN_OR_RETURN(notifier_, Notifier::Start(*options_.webhook, options_.alert_times,
                                              {fleet_state_, rollouts_, *store_, webhook_counts_,
                                               options_.say}));
  options_.say("alerts go to the webhook at " + options_.webhook->server());
  return OkStatus();
}

void Monitor::RunPeriodicTasks() {
  const int64_t now = Now();
  fleet_state_.GiveUpOnReboots(now);
  // The distance is absolute, since the clock may have been set back.
  const auto is_due = [&](int64_t done_at, int64_t every) {
    return std::abs(now - done_at) >= every;
  };
  if (is_due(storing_.done_at, storing_.failure.empty() ? 0 : kRetryAfter)) {
    const bool prune = is_due(pruned_at_, std::min(kPruneEvery, options_.keep_for));
    const Status stored = Store(prune, now);
    if (prune && stored.ok()) pruned_at_ = now;
    store_failing_ = !stored.ok();
    RecordRun(storing_, stored, now);
  }
  if (is_due(reading_.done_at, reading_.failure.empty() ? kReadRolloutsEvery : kRetryAfter)) {
    const StatusOr<bool> changed = rollouts_.Refresh();
    if (changed.value_or(false)) ++stored_version_;
    RecordRun(reading_, changed.status(), now);
  }
}

void Monitor::RecordRun(PeriodicTask& task, const Status& result, int64_t now) const {
  task.done_at = now;
  const std::string failure = result.ok() ? "" : MessageOf(result);
  if (std::exchange(task.failure, failure) == failure || result.ok()) return;
  options_.say(std::string(Trim(Format("warning: {}. {}", failure, FixOf(result)))));
}

int64_t Monitor::AdvanceExpiryTime(int64_t now) {
  const int64_t steady_now = SteadyNow();
  const int64_t elapsed = steady_now - std::exchange(retention_advanced_at_, steady_now);
  retention_clock_.Advance(elapsed, now, options_.keep_for);
  return retention_clock_.time - options_.keep_for;
}

Status Monitor::Store(bool prune, int64_t now) {
  FleetState::Changes changes = fleet_state_.TakeChanges(prune);
  if (changes.hosts.empty()) return OkStatus();
  const int64_t oldest = AdvanceExpiryTime(now);
  // A node repeats its recent events, so those that have expired here would otherwise come back.
  std::erase_if(changes.events, [&](const auto& one) { return one.event.at < oldest; });
  if (Status saved = store_->Save(changes.hosts, changes.events); !saved.ok()) {
    fleet_state_.PutBack(changes);
    return saved;
  }
  for (const auto& [event, number] : changes.events) {
    // What happened before this start is history, and not news for the log.
    if (event.at < started_at_) continue;
    options_.say(Format("{}  {}  {}  {}", Timestamp(event.at / 1000), event.host, event.kind,
                        Join(Split(event.summary, "\n"), " ")));
  }
  if (!changes.events.empty()) ++stored_version_;
  if (!prune) return OkStatus();
  // Returns to the OS the memory that a burst of connections or a large rollout has freed.
  malloc_trim(0);
  return store_->Prune(oldest, options_.keep_events, retention_clock_);
}

void Monitor::ForEachHost(
    const std::function<void(const Host&, const HostOverview&)>& visit) const {
  fleet_state_.ForEach(
      [&](const Host& host, const HostAssessment& one) { visit(host, one.overview); });
}

std::vector<HostEvent> Monitor::History(const std::string& host, size_t limit) const {
  std::vector<HostEvent> events;
  for (const auto& part : {store_->Events(host, limit), rollouts_.History(host, limit)}) {
    if (part.ok()) {
      events.insert(events.end(), part->begin(), part->end());
    } else {
      events.push_back({Now(), host, "error", MessageOf(part.status())});
    }
  }
  std::stable_sort(events.begin(), events.end(),
                   [](const HostEvent& a, const HostEvent& b) { return a.at > b.at; });
  events.resize(std::min(events.size(), limit));
  return events;
}

std::string Monitor::Metrics() const {
  return MetricsText(fleet_state_, rollouts_.MovingHosts(),
                     {options_.webhook ? &webhook_counts_ : nullptr, store_failing_});
}

}  // namespace gpuform::controller
