#include "controller/watch/board.h"

namespace gpuform::controller {

Board::Board(const std::vector<Host>& hosts, std::map<std::string, ServeStore::KnownHost> known)
    : hosts_(hosts), entries_(hosts.size()) {
  for (size_t host = 0; host < hosts.size(); ++host) {
    places_[hosts[host].name] = host;
    ServeStore::KnownHost& stored = known[hosts[host].name];
    Entry& entry = entries_[host];
    if (v1::NodeState state; !stored.told.empty() && state.ParseFromString(stored.told)) {
      entry.condition.Read(state);
      entry.told = std::move(stored.told);
    }
    entry.last = stored.state;
    HostStanding& standing = entry.condition.standing;
    standing.state = v1::Report::STATE_UNSPECIFIED;
    standing.why = "it is being connected to";
    standing.since = stored.since;
    standing.heard_at = stored.heard_at;
  }
}

void Board::Hear(size_t host, const StatusOr<v1::NodeState>& state, int64_t now) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[host];
  HostStanding& standing = entry.condition.standing;
  const bool was_lost = entry.last == v1::Report::UNREACHABLE;
  if (state.ok()) {
    if (was_lost) events_.push_back({{now, hosts_[host].name, "reachable", "it answers again"}});
    AddNewEvents(host, *state);
    entry.told = state->SerializeAsString();
    entry.condition.Read(*state);
    standing.heard_at = now;
  } else {
    standing.state = v1::Report::UNREACHABLE;
    standing.why = Join(Split(Printable(MessageOf(state.status())), "\n"), " ");
    if (!was_lost) events_.push_back({{now, hosts_[host].name, "unreachable", standing.why}});
  }
  if (std::exchange(entry.last, standing.state) != standing.state) standing.since = now;
  entry.changed = true;
  ++version_;
}

void Board::AddNewEvents(size_t host, const v1::NodeState& state) {
  if (state.events().empty()) return;
  v1::NodeState before;
  before.ParseFromString(entries_[host].told);
  std::set<std::pair<uint64_t, int64_t>> old;
  for (const v1::DriftEvent& event : before.events()) old.emplace(event.number(), event.at());
  for (int i = std::max(0, state.events_size() - kMaxNewEvents); i < state.events_size(); ++i) {
    const v1::DriftEvent& event = state.events(i);
    if (old.contains({event.number(), event.at()})) continue;
    // A newer agent may have a kind that has no name here.
    const std::string kind = Lower(v1::DriftEvent::Kind_Name(event.kind()));
    events_.push_back({{event.at(), hosts_[host].name, kind.empty() ? "other" : kind,
                        CutTo(kLongestEvent, Printable(event.summary()))},
                       event.number()});
  }
}

void Board::HearHeartbeat(size_t host, int64_t now) {
  const std::lock_guard lock(mutex_);
  entries_[host].condition.standing.heard_at = now;
}

void Board::ForEach(const std::function<void(const Host&, const HostCondition&)>& visit) const {
  const std::lock_guard lock(mutex_);
  for (size_t host = 0; host < hosts_.size(); ++host) visit(hosts_[host], entries_[host].condition);
}

std::optional<v1::NodeState> Board::StateOf(const std::string& host) const {
  const auto place = places_.find(host);
  if (place == places_.end()) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const std::string& told = entries_[place->second].told;
  v1::NodeState state;
  if (told.empty() || !state.ParseFromString(told)) return std::nullopt;
  return state;
}

Board::Changes Board::TakeChanges(bool all_hosts) {
  const std::lock_guard lock(mutex_);
  Changes changes = {.events = std::exchange(events_, {})};
  for (size_t host = 0; host < hosts_.size(); ++host) {
    Entry& entry = entries_[host];
    const bool changed = std::exchange(entry.changed, false);
    if (!changed && !all_hosts) continue;
    const HostStanding& standing = entry.condition.standing;
    changes.hosts.push_back({hosts_[host].name, entry.last, standing.since, standing.heard_at,
                             changed ? entry.told : ""});
  }
  return changes;
}

void Board::PutBack(const Changes& changes) {
  const std::lock_guard lock(mutex_);
  for (const ServeStore::KnownHost& host : changes.hosts)
    entries_[places_[host.name]].changed = true;
  events_.insert(events_.begin(), changes.events.begin(), changes.events.end());
  if (std::ssize(events_) > kMaxUnsaved)
    events_.erase(events_.begin(), events_.end() - kMaxUnsaved);
}

}  // namespace gpuform::controller
