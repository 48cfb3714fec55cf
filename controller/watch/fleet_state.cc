#include "controller/watch/fleet_state.h"

#include "controller/fleet/reboot_timer.h"

namespace gpuform::controller {

FleetState::FleetState(const std::vector<Host>& hosts,
                       std::map<std::string, ServeStore::KnownHost> known)
    : hosts_(hosts), entries_(hosts.size()) {
  for (size_t host = 0; host < hosts.size(); ++host) {
    index_by_name_[hosts[host].name] = host;
    ServeStore::KnownHost& stored = known[hosts[host].name];
    Entry& entry = entries_[host];
    if (v1::NodeState state;
        !stored.last_message.empty() && state.ParseFromString(stored.last_message)) {
      entry.assessment.Update(state);
      entry.last_message = std::move(stored.last_message);
    }
    entry.last_state = stored.state;
    HostOverview& overview = entry.assessment.overview;
    overview.state = v1::Report::STATE_UNSPECIFIED;
    overview.why = "the controller is connecting to it";
    overview.since = stored.since;
    overview.heard_at = stored.heard_at;
  }
}

void FleetState::OnState(size_t host, const StatusOr<v1::NodeState>& state, int64_t now) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[host];
  HostOverview& overview = entry.assessment.overview;
  if (state.ok()) {
    if (entry.last_state == v1::Report::UNREACHABLE)
      events_.push_back({{now, hosts_[host].name, "reachable", "it answers again"}});
    AddNewEvents(host, *state);
    entry.last_message = state->SerializeAsString();
    entry.assessment.Update(*state);
    entry.reboots = state->report().plan().rebooting();
    entry.silence.clear();
    overview.heard_at = now;
    return Touch(entry, now);
  }
  const std::string why = Join(Split(Printable(MessageOf(state.status())), "\n"), " ");
  if (!entry.reboots) return MarkUnreachable(host, why, now);
  entry.silence = why;
  overview.state = v1::Report::PENDING;
  overview.why = "a change is rebooting it";
  Touch(entry, now);
}

void FleetState::GiveUpOnReboots(int64_t now) {
  const std::lock_guard lock(mutex_);
  for (size_t host = 0; host < entries_.size(); ++host) {
    Entry& entry = entries_[host];
    // The distance is absolute, since the clock may have been set back.
    const std::chrono::milliseconds silent_for(std::abs(now - entry.assessment.overview.heard_at));
    if (entry.silence.empty() || silent_for < kDefaultRebootTimeout) continue;
    entry.reboots = false;
    const std::string why = std::exchange(entry.silence, "");
    MarkUnreachable(host, "it has not come back from its reboot: " + why, now);
  }
}

void FleetState::MarkUnreachable(size_t host, const std::string& why, int64_t now) {
  Entry& entry = entries_[host];
  entry.assessment.overview.state = v1::Report::UNREACHABLE;
  entry.assessment.overview.why = why;
  if (entry.last_state != v1::Report::UNREACHABLE)
    events_.push_back({{now, hosts_[host].name, "unreachable", why}});
  Touch(entry, now);
}

void FleetState::Touch(Entry& entry, int64_t now) {
  HostOverview& overview = entry.assessment.overview;
  if (std::exchange(entry.last_state, overview.state) != overview.state) overview.since = now;
  entry.unsaved = true;
  ++version_;
}

void FleetState::AddNewEvents(size_t host, const v1::NodeState& state) {
  if (state.events().empty()) return;
  v1::NodeState before;
  before.ParseFromString(entries_[host].last_message);
  std::set<std::pair<uint64_t, int64_t>> seen;
  for (const v1::DriftEvent& event : before.events()) seen.emplace(event.number(), event.at());
  for (int i = std::max(0, state.events_size() - kMaxNewEvents); i < state.events_size(); ++i) {
    const v1::DriftEvent& event = state.events(i);
    if (seen.contains({event.number(), event.at()})) continue;
    // A newer agent may have a kind that has no name here.
    const std::string kind = Lower(v1::DriftEvent::Kind_Name(event.kind()));
    events_.push_back({{event.at(), hosts_[host].name, kind.empty() ? "other" : kind,
                        TruncateUtf8(kMaxEventBytes, Printable(event.summary()))},
                       event.number()});
  }
}

void FleetState::OnHeartbeat(size_t host, int64_t now) {
  const std::lock_guard lock(mutex_);
  entries_[host].assessment.overview.heard_at = now;
}

void FleetState::ForEach(
    const std::function<void(const Host&, const HostAssessment&)>& visit) const {
  const std::lock_guard lock(mutex_);
  for (size_t host = 0; host < hosts_.size(); ++host)
    visit(hosts_[host], entries_[host].assessment);
}

std::optional<v1::NodeState> FleetState::StateOf(const std::string& host) const {
  const auto found = index_by_name_.find(host);
  if (found == index_by_name_.end()) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const std::string& last_message = entries_[found->second].last_message;
  v1::NodeState state;
  if (last_message.empty() || !state.ParseFromString(last_message)) return std::nullopt;
  return state;
}

FleetState::Changes FleetState::TakeChanges(bool all_hosts) {
  const std::lock_guard lock(mutex_);
  Changes changes = {.events = std::exchange(events_, {})};
  for (size_t host = 0; host < hosts_.size(); ++host) {
    Entry& entry = entries_[host];
    const bool unsaved = std::exchange(entry.unsaved, false);
    if (!unsaved && !all_hosts) continue;
    const HostOverview& overview = entry.assessment.overview;
    changes.hosts.push_back({hosts_[host].name, entry.last_state, overview.since, overview.heard_at,
                             unsaved ? entry.last_message : ""});
  }
  return changes;
}

void FleetState::PutBack(const Changes& changes) {
  const std::lock_guard lock(mutex_);
  for (const ServeStore::KnownHost& host : changes.hosts)
    entries_[index_by_name_[host.name]].unsaved = true;
  events_.insert(events_.begin(), changes.events.begin(), changes.events.end());
  if (std::ssize(events_) > kMaxUnsavedEvents)
    events_.erase(events_.begin(), events_.end() - kMaxUnsavedEvents);
}

}  // namespace gpuform::controller
