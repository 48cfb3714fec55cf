#include "controller/watch/fleet_state.h"

#include "controller/fleet/reboot_timer.h"

namespace gpuform::controller {
namespace {

bool ConnectsAlike(const Host& one, const Host& other) {
  const auto settings = [](const Host& host) {
    Strings ssh_arguments;
    for (const auto& [name, value] : host.variables) {
      if (name.starts_with("ansible_ssh_")) ssh_arguments.push_back(Format("{}={}", name, value));
    }
    return std::tuple(host.ConnectAddress(), host.port, host.over_ssh, host.ssh.user, host.ssh.port,
                      host.ssh.identity, ssh_arguments, host.CheckTlsVariables().ok(),
                      host.CheckSshVariables().ok());
  };
  return settings(one) == settings(other);
}

void ShowAsConnecting(HostOverview& overview) {
  overview.state = v1::Report::STATE_UNSPECIFIED;
  overview.why = "the controller is connecting to it";
}

}  // namespace

FleetState::Entry FleetState::StoredEntry(ServeStore::KnownHost stored) {
  Entry entry;
  if (v1::NodeState state;
      !stored.last_message.empty() && state.ParseFromString(stored.last_message)) {
    entry.assessment.Update(state);
    entry.last_message = std::move(stored.last_message);
  }
  entry.last_state = stored.state;
  entry.assessment.overview.since = stored.since;
  entry.assessment.overview.heard_at = stored.heard_at;
  return entry;
}

FleetState::InventoryChange FleetState::SetHosts(const std::vector<Host>& hosts, KnownHosts known) {
  const std::lock_guard lock(mutex_);
  InventoryChange change;
  std::map<std::string, Strings> names_by_verb;
  std::map<std::string, size_t> former_ids = std::exchange(id_by_name_, {});
  order_.clear();
  for (const Host& host : hosts) {
    const auto former = former_ids.extract(host.name);
    const bool stays = former && ConnectsAlike(entries_.at(former.mapped()).host, host);
    const size_t id = stays ? former.mapped() : next_id_++;
    Entry& entry = entries_[id];
    if (!former) {
      entry = StoredEntry(std::move(known[host.name]));
      names_by_verb["added"].push_back(host.name);
    } else if (!stays) {
      entry = std::move(entries_.extract(former.mapped()).mapped());
      change.connections.removed.push_back(former.mapped());
      names_by_verb["reconnecting to"].push_back(host.name);
    } else if (entry.host.groups != host.groups || entry.host.labels != host.labels) {
      names_by_verb["new groups or labels for"].push_back(host.name);
    }
    if (!stays) {
      ShowAsConnecting(entry.assessment.overview);
      change.connections.added.emplace_back(id, host);
    }
    entry.host = host;
    id_by_name_[host.name] = id;
    order_.push_back(&entry);
  }
  for (const auto& [name, id] : former_ids) {
    entries_.erase(id);
    change.connections.removed.push_back(id);
    names_by_verb["removed"].push_back(name);
  }
  Strings clauses;
  for (const auto& [verb, names] : names_by_verb)
    clauses.push_back(Format("{} {}", verb, JoinSome(names)));
  change.summary = Join(clauses, "; ");
  ++version_;
  return change;
}

bool FleetState::Watches(const std::string& host) const {
  const std::lock_guard lock(mutex_);
  return id_by_name_.contains(host);
}

void FleetState::OnState(size_t host, const StatusOr<v1::NodeState>& state, int64_t now) {
  const std::lock_guard lock(mutex_);
  if (!entries_.contains(host)) return;
  Entry& entry = entries_.at(host);
  HostOverview& overview = entry.assessment.overview;
  if (state.ok()) {
    if (entry.last_state == v1::Report::UNREACHABLE)
      AddEvent({{now, entry.host.name, kReachableEvent, "it answers again"}});
    AddNewEvents(entry, *state);
    entry.last_message = state->SerializeAsString();
    entry.assessment.Update(*state);
    entry.reboots = state->report().plan().rebooting();
    entry.silence.clear();
    overview.heard_at = now;
    return Touch(entry, now);
  }
  const std::string why = Join(Split(Printable(MessageOf(state.status())), "\n"), " ");
  if (!entry.reboots) return MarkUnreachable(entry, why, now);
  entry.silence = why;
  overview.state = v1::Report::PENDING;
  overview.why = "a change is rebooting it";
  Touch(entry, now);
}

void FleetState::GiveUpOnReboots(int64_t now) {
  const std::lock_guard lock(mutex_);
  for (auto& [id, entry] : entries_) {
    // The distance is absolute, since the clock may have been set back.
    const std::chrono::milliseconds silent_for(std::abs(now - entry.assessment.overview.heard_at));
    if (entry.silence.empty() || silent_for < kDefaultRebootTimeout) continue;
    entry.reboots = false;
    const std::string why = std::exchange(entry.silence, "");
    MarkUnreachable(entry, "it has not come back from its reboot: " + why, now);
  }
}

void FleetState::MarkUnreachable(Entry& entry, const std::string& why, int64_t now) {
  entry.assessment.overview.state = v1::Report::UNREACHABLE;
  entry.assessment.overview.why = why;
  if (entry.last_state != v1::Report::UNREACHABLE)
    AddEvent({{now, entry.host.name, kUnreachableEvent, why}});
  Touch(entry, now);
}

void FleetState::Touch(Entry& entry, int64_t now) {
  HostOverview& overview = entry.assessment.overview;
  if (std::exchange(entry.last_state, overview.state) != overview.state) overview.since = now;
  entry.unsaved = true;
  ++version_;
}

void FleetState::AddEvent(ServeStore::Event event) {
  events_.push_back(std::move(event));
  if (std::ssize(events_) > kMaxUnsavedEvents) events_.pop_front();
}

void FleetState::AddNewEvents(const Entry& entry, const v1::NodeState& state) {
  if (state.events().empty()) return;
  v1::NodeState before;
  before.ParseFromString(entry.last_message);
  std::set<std::pair<uint64_t, int64_t>> seen;
  for (const v1::DriftEvent& event : before.events()) seen.emplace(event.number(), event.at());
  for (int i = std::max(0, state.events_size() - kMaxNewEvents); i < state.events_size(); ++i) {
    const v1::DriftEvent& event = state.events(i);
    if (seen.contains({event.number(), event.at()})) continue;
    // A newer agent may have a kind that has no name here.
    const std::string kind = Lower(v1::DriftEvent::Kind_Name(event.kind()));
    AddEvent({{event.at(), entry.host.name, kind.empty() ? "other" : kind,
               TruncateUtf8(kMaxEventBytes, Printable(event.summary()))},
              event.number()});
  }
}

void FleetState::OnHeartbeat(size_t host, int64_t now) {
  const std::lock_guard lock(mutex_);
  if (entries_.contains(host)) entries_.at(host).assessment.overview.heard_at = now;
}

void FleetState::ForEach(
    const std::function<void(const Host&, const HostAssessment&)>& visit) const {
  const std::lock_guard lock(mutex_);
  for (const Entry* entry : order_) visit(entry->host, entry->assessment);
}

Strings FleetState::UnheardHosts() const {
  const std::lock_guard lock(mutex_);
  Strings names;
  for (const Entry* entry : order_) {
    const v1::Report::State state = entry->assessment.overview.state;
    if (state == v1::Report::STATE_UNSPECIFIED || state == v1::Report::UNREACHABLE ||
        !entry->silence.empty())
      names.push_back(entry->host.name);
  }
  return names;
}

std::optional<v1::NodeState> FleetState::StateOf(const std::string& host) const {
  const std::lock_guard lock(mutex_);
  const auto found = id_by_name_.find(host);
  if (found == id_by_name_.end()) return std::nullopt;
  const std::string& last_message = entries_.at(found->second).last_message;
  v1::NodeState state;
  if (last_message.empty() || !state.ParseFromString(last_message)) return std::nullopt;
  return state;
}

FleetState::Changes FleetState::TakeChanges(bool all_hosts) {
  const std::lock_guard lock(mutex_);
  Changes changes;
  changes.events.assign(std::make_move_iterator(events_.begin()),
                        std::make_move_iterator(events_.end()));
  events_.clear();
  for (auto& [id, entry] : entries_) {
    const bool unsaved = std::exchange(entry.unsaved, false);
    if (!unsaved && !all_hosts) continue;
    const HostOverview& overview = entry.assessment.overview;
    changes.hosts.push_back({entry.host.name, entry.last_state, overview.since, overview.heard_at,
                             unsaved ? entry.last_message : ""});
  }
  return changes;
}

void FleetState::PutBack(const Changes& changes) {
  const std::lock_guard lock(mutex_);
  for (const ServeStore::KnownHost& host : changes.hosts) {
    const auto found = id_by_name_.find(host.name);
    if (found != id_by_name_.end()) entries_.at(found->second).unsaved = true;
  }
  events_.insert(events_.begin(), changes.events.begin(), changes.events.end());
  if (std::ssize(events_) > kMaxUnsavedEvents)
    events_.erase(events_.begin(), events_.end() - kMaxUnsavedEvents);
}

}  // namespace gpuform::controller
