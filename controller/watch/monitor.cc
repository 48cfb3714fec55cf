#include "controller/watch/monitor.h"

#include <malloc.h>

#include "controller/rollout/steady_time.h"
#include "controller/watch/metrics.h"

namespace gpuform::controller {
namespace {

// In milliseconds.
constexpr int64_t kReadRolloutsEvery = 500;
constexpr int64_t kRetryAfter = 5000;
constexpr int64_t kTidyEvery = 600000;

}  // namespace

Monitor::Monitor(const std::vector<Host>& hosts, Options options, std::unique_ptr<ServeStore> store,
                 std::map<std::string, ServeStore::KnownHost> known)
    : options_(std::move(options)),
      store_(std::move(store)),
      started_at_(SteadyNow()),
      board_(hosts, std::move(known)),
      rollouts_(options_.state_folder, options_.render_rollout) {}

StatusOr<std::unique_ptr<Monitor>> Monitor::Open(const std::vector<Host>& hosts, Options options) {
  ASSIGN_OR_RETURN(auto store, ServeStore::Open(options.state_folder));
  ASSIGN_OR_RETURN(auto known, store->Hosts());
  return std::unique_ptr<Monitor>(
      new Monitor(hosts, std::move(options), std::move(store), std::move(known)));
}

Monitor::~Monitor() {
  notifier_.reset();
  // One that never began to work has nothing to store.
  if (storing_.done_at != 0) Note(storing_, Store(true, Now()), Now());
}

Status Monitor::StartAlerts() {
  if (!options_.webhook) return OkStatus();
  ASSIGN_OR_RETURN(notifier_,
                   Notifier::Start(*options_.webhook, options_.alert_times,
                                   {board_, rollouts_, *store_, webhook_counts_, options_.say}));
  options_.say("alerts go to the webhook at " + options_.webhook->server());
  return OkStatus();
}

void Monitor::Tend() {
  const int64_t now = Now();
  // The clock may be set back.
  const auto is_due = [&](int64_t done_at, int64_t every) {
    return std::abs(now - done_at) >= every;
  };
  if (is_due(storing_.done_at, storing_.failure.empty() ? 0 : kRetryAfter)) {
    const bool tidy = is_due(tidied_at_, std::min(kTidyEvery, options_.keep_for));
    const Status stored = Store(tidy, now);
    if (tidy && stored.ok()) tidied_at_ = now;
    store_failing_ = !stored.ok();
    Note(storing_, stored, now);
  }
  if (is_due(reading_.done_at, reading_.failure.empty() ? kReadRolloutsEvery : kRetryAfter)) {
    const StatusOr<bool> changed = rollouts_.Refresh();
    if (changed.value_or(false)) ++stored_version_;
    Note(reading_, changed.status(), now);
  }
}

void Monitor::Note(Chore& chore, const Status& result, int64_t now) const {
  chore.done_at = now;
  const std::string failure = result.ok() ? "" : MessageOf(result);
  if (std::exchange(chore.failure, failure) == failure || result.ok()) return;
  options_.say(std::string(Trim(Format("warning: {}. {}", failure, FixOf(result)))));
}

Status Monitor::Store(bool tidy, int64_t now) {
  Board::Changes changes = board_.TakeChanges(tidy);
  if (changes.hosts.empty()) return OkStatus();
  // A clock that leaps forward must not take the history with it.
  const int64_t oldest = std::min(now, SteadyNow()) - options_.keep_for;
  std::erase_if(changes.events, [&](const auto& one) { return one.event.at < oldest; });
  if (Status saved = store_->Save(changes.hosts, changes.events); !saved.ok()) {
    board_.PutBack(changes);
    return saved;
  }
  for (const auto& [event, number] : changes.events) {
    if (event.at < started_at_) continue;
    options_.say(Format("{}  {}  {}  {}", Timestamp(event.at / 1000), event.host, event.kind,
                        Join(Split(event.summary, "\n"), " ")));
  }
  if (!changes.events.empty()) ++stored_version_;
  if (!tidy) return OkStatus();
  // Gives back what a burst of connections or a large rollout has left.
  malloc_trim(0);
  return store_->Forget(oldest, options_.keep_events);
}

void Monitor::ForEachHost(
    const std::function<void(const Host&, const HostStanding&)>& visit) const {
  board_.ForEach([&](const Host& host, const HostCondition& one) { visit(host, one.standing); });
}

std::vector<HostEvent> Monitor::History(const std::string& host, size_t most) const {
  std::vector<HostEvent> events;
  for (const auto& part : {store_->Events(host, most), rollouts_.Changes(host, most)}) {
    if (part.ok()) {
      events.insert(events.end(), part->begin(), part->end());
    } else {
      events.push_back({Now(), host, "error", MessageOf(part.status())});
    }
  }
  std::stable_sort(events.begin(), events.end(),
                   [](const HostEvent& a, const HostEvent& b) { return a.at > b.at; });
  events.resize(std::min(events.size(), most));
  return events;
}

std::string Monitor::Metrics() const {
  return MetricsText(board_, rollouts_.Moving(),
                     {options_.webhook ? &webhook_counts_ : nullptr, store_failing_});
}

}  // namespace gpuform::controller
