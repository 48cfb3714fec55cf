#include "controller/watch/monitor.h"

#include "common/catalogue.h"
#include "controller/rollout/steady_time.h"
#include "controller/watch/metrics.h"

namespace gpuform::controller {
namespace {

// In milliseconds.
constexpr int64_t kReadRolloutsEvery = 500;
constexpr int64_t kRetryAfter = 5000;
constexpr int64_t kPruneEvery = 600000;

Strings HostNames(const std::vector<Host>& hosts) {
  Strings names;
  for (const Host& host : hosts) names.push_back(host.name);
  return names;
}

}  // namespace

Monitor::Monitor(Options options, Stores stores, std::unique_ptr<Membership> membership)
    : options_(std::move(options)),
      stores_(std::move(stores)),
      membership_(std::move(membership)),
      started_at_(SteadyNow()),
      fleet_state_({}, {}),
      history_(fleet_state_, *stores_.writing, {options_.keep_for, options_.keep_events},
               [this](const HostEvent& event) { OnStored(event); }),
      rollouts_(options_.place, options_.render_rollout) {}

StatusOr<std::unique_ptr<Monitor>> Monitor::Open(const std::vector<Host>& hosts, Options options) {
  ASSIGN_OR_RETURN(const std::shared_ptr<ServeStore> store, ServeStore::Open(options.place));
  Stores stores = {store, store, store};
  std::unique_ptr<Membership> membership;
  if (options.place.shared()) {
    ASSIGN_OR_RETURN(stores.reading, ServeStore::Open(options.place));
    ASSIGN_OR_RETURN(stores.alerts, ServeStore::Open(options.place));
    const Roster::Member self = {options.name,
                                 options.webhook ? options.webhook->Fingerprint() : "",
                                 options.keep_for, options.keep_events};
    ASSIGN_OR_RETURN(membership,
                     Membership::Join(options.place.url, self, HostNames(hosts), options.say));
  }
  std::unique_ptr<Monitor> monitor(
      new Monitor(std::move(options), std::move(stores), std::move(membership)));
  auto known = monitor->LoadNewHosts(hosts);
  if (IdOf(known.status()) != FindingId::kRecordsUnreachable) RETURN_IF_ERROR(known.status());
  monitor->fleet_state_.SetHosts(hosts, std::move(known).value_or(FleetState::KnownHosts()));
  return monitor;
}

Monitor::~Monitor() {
  notifier_.reset();
  // A monitor that never ran its tasks has nothing to store.
  if (storing_.done_at != 0) Store(true, Now());
}

Status Monitor::StartAlerts() {
  if (!options_.webhook) return OkStatus();
  ASSIGN_OR_RETURN(notifier_,
                   Notifier::Start(*options_.webhook,
                                   {options_.alert_times, options_.webhook->Fingerprint(),
                                    options_.database_wait},
                                   {fleet_state_, rollouts_, *stores_.alerts, webhook_counts_,
                                    [this] { return CurrentDuties(); }, options_.say}));
  options_.say("alerts go to the webhook at " + options_.webhook->server());
  return OkStatus();
}

StatusOr<FleetState::KnownHosts> Monitor::LoadNewHosts(const std::vector<Host>& hosts) const {
  RETURN_IF_ERROR(CurrentDuties().failure);
  Strings names = HostNames(hosts);
  std::erase_if(names, [&](const std::string& name) { return fleet_state_.Watches(name); });
  return stores_.writing->Hosts(names);
}

HostChanges Monitor::OnInventory(const StatusOr<std::vector<Host>>& hosts) {
  const std::string failure = hosts.ok() ? "" : MessageOf(hosts.status());
  const bool is_news = std::exchange(inventory_failure_, failure) != failure;
  inventory_failing_ = !hosts.ok();
  if (!hosts.ok()) {
    if (is_news) {
      options_.say(
          "warning: the changed inventory cannot be used, so the same hosts stay watched: " +
          std::string(Trim(Format("{}\n{}", failure, FixOf(hosts.status())))));
    }
    return {};
  }
  // Without its stored state, a new host only lacks its last report until it answers.
  auto known = LoadNewHosts(*hosts).value_or(FleetState::KnownHosts());
  FleetState::InventoryChange change = fleet_state_.SetHosts(*hosts, std::move(known));
  if (membership_) membership_->SetHosts(HostNames(*hosts));
  if (!change.summary.empty()) {
    options_.say(Format("the inventory has changed: {}; watching {}", change.summary,
                        Count(hosts->size(), "host")));
  } else if (is_news) {
    options_.say("the inventory can be used again");
  }
  return std::move(change.connections);
}

void Monitor::RunPeriodicTasks() {
  const int64_t now = Now();
  fleet_state_.GiveUpOnReboots(now);
  const uint64_t version = fleet_state_.version();
  if (membership_ && std::exchange(published_version_, version) != version)
    membership_->SetUnheard(fleet_state_.UnheardHosts());
  // The distance is absolute, since the clock may have been set back.
  const auto is_due = [&](int64_t done_at, int64_t every) {
    return std::abs(now - done_at) >= every;
  };
  if (is_due(storing_.done_at, storing_.failure.empty() ? 0 : kRetryAfter))
    Store(is_due(pruned_at_, std::min(kPruneEvery, options_.keep_for)), now);
  if (is_due(reading_.done_at, reading_.failure.empty() ? kReadRolloutsEvery : kRetryAfter)) {
    // A database that is known to be away is neither waited for nor reported a second time.
    if (!CurrentDuties().failure.ok()) return rollouts_.Forget();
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

void Monitor::Store(bool prune, int64_t now) {
  const Duties duties = CurrentDuties();
  // After it was suspended, this process must first learn whether another has taken over.
  if (duties.failure.ok() && !duties.confirmed) return;
  const Status stored = duties.failure.ok() ? history_.Write(duties, prune, now) : duties.failure;
  if (store_failing_.exchange(!stored.ok()) && stored.ok()) options_.say("history is stored again");
  RecordRun(storing_, stored, now);
  if (prune && stored.ok()) pruned_at_ = now;
}

void Monitor::OnStored(const HostEvent& event) {
  ++stored_version_;
  // What happened before this start is history, and not news for the log.
  if (event.at < started_at_) return;
  options_.say(Format("{}  {}  {}  {}", Timestamp(event.at / 1000), event.host, event.kind,
                      Join(Split(event.summary, "\n"), " ")));
}

void Monitor::ForEachHost(
    const std::function<void(const Host&, const HostOverview&)>& visit) const {
  fleet_state_.ForEach(
      [&](const Host& host, const HostAssessment& one) { visit(host, one.overview); });
}

std::vector<HostEvent> Monitor::History(const std::string& host, size_t limit) const {
  // The dashboard must not wait for a database that is known to be away.
  if (const Duties duties = CurrentDuties(); !duties.failure.ok())
    return {{Now(), host, "error", MessageOf(duties.failure)}};
  std::vector<HostEvent> events;
  // The error itself stays in the log, since it may quote the inventory.
  if (inventory_failing_ && host.empty()) {
    events.push_back({Now(), "", "error",
                      "the changed inventory cannot be used; the log of `gpuform serve` says why"});
  }
  for (const auto& part : {stores_.reading->Events(host, limit), rollouts_.History(host, limit)}) {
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
                     {options_.webhook ? &webhook_counts_ : nullptr, store_failing_,
                      inventory_failing_, CurrentDuties().peers.size()});
}

}  // namespace gpuform::controller
