#include "controller/watch/rollout_feed.h"

#include <sys/stat.h>

#include "controller/rollout/events.h"
#include "controller/rollout/store.h"

namespace gpuform::controller {
namespace {

constexpr size_t kMaxRemembered = 64;

// Empty while no command has made the store.
std::string StampOf(const std::string& folder) {
  struct stat file{};
  if (stat((folder + "/rollouts.db").c_str(), &file) != 0) return "";
  return Format("{} {}.{}", file.st_ino, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

// It is opened for each use, since a damaged one is mended by moving it away.
StatusOr<RolloutStore> OpenStore(const std::string& folder) {
  ASSIGN_OR_RETURN(RolloutStore store, RolloutStore::Open(folder));
  RETURN_IF_ERROR(store.unsaved());
  return store;
}

HostEvent EventOf(const rollout::Entry& entry) {
  std::tm time{};
  strptime(entry.at().c_str(), "%Y-%m-%dT%H:%M:%SZ", &time);
  const rollout::Order& order = entry.order();
  std::string result = "its outcome is not known yet";
  if (entry.outcome() != v1::Report::OUTCOME_UNSPECIFIED) {
    result = Join(Split(Lower(v1::Report::Outcome_Name(entry.outcome())), "_"), " ");
    if (entry.generation() != entry.from_generation())
      result += Format(", from generation {} to {}", entry.from_generation(), entry.generation());
  }
  if (!entry.error().empty()) result += ": " + entry.error().substr(0, entry.error().find('\n'));
  const std::string what = order.playbook().empty() ? "" : Format(" '{}'", order.playbook());
  return {timegm(&time) * 1000, entry.host(), "change",
          Printable(Format("{}{} by {}: {}", order.verb(), what, order.actor(), result))};
}

}  // namespace

StatusOr<bool> RolloutFeed::Refresh() {
  StatusOr<bool> changed = Read();
  if (changed.ok()) return changed;
  // What is not known excuses no host's silence.
  stamp_ = "unreadable";
  const std::lock_guard lock(mutex_);
  moving_.clear();
  shown_ = "null";
  return changed;
}

StatusOr<bool> RolloutFeed::Read() {
  const std::string stamp = StampOf(folder_);
  if (stamp == stamp_ && live_.empty()) return false;
  ASSIGN_OR_RETURN(RolloutStore store, OpenStore(folder_));
  // A controller that is killed writes nothing.
  if (stamp == stamp_ && !Any(live_, [&](uint32_t id) { return !store.IsLive(id); })) return false;

  std::vector<uint32_t> live;
  std::set<std::string> moving;
  std::string shown = "null";
  ASSIGN_OR_RETURN(const std::vector<Rollout> open, store.LoadOpen());
  for (const Rollout& one : open) {
    if (!store.IsLive(one.id)) continue;
    live.push_back(one.id);
    for (const std::string& host : HostsWhere(one.schedule, IsMoving)) moving.insert(host);
    shown = render_(one, true);
  }
  ASSIGN_OR_RETURN(const uint32_t latest, store.LatestId());
  if (live.empty() && latest != 0) {
    ASSIGN_OR_RETURN(Rollout last, store.Load(latest));
    Revive(last.schedule);
    shown = render_(last, false);
  }
  stamp_ = stamp;
  live_ = std::move(live);
  const std::lock_guard lock(mutex_);
  shown_ = std::move(shown);
  moving_ = std::move(moving);
  return true;
}

std::string RolloutFeed::Shown() const {
  const std::lock_guard lock(mutex_);
  return shown_;
}

std::set<std::string> RolloutFeed::Moving() const {
  const std::lock_guard lock(mutex_);
  return moving_;
}

StatusOr<std::vector<HostEvent>> RolloutFeed::Changes(const std::string& host, size_t most) const {
  std::vector<HostEvent> events;
  const std::string stamp = StampOf(folder_);
  if (stamp.empty()) return events;
  const std::lock_guard lock(changes_mutex_);
  if (std::exchange(changes_stamp_, stamp) != stamp || changes_.size() > kMaxRemembered)
    changes_.clear();
  if (const auto known = changes_.find({host, most}); known != changes_.end()) return known->second;
  ASSIGN_OR_RETURN(RolloutStore store, OpenStore(folder_));
  const auto wanted = [&](const std::string& name) { return host.empty() || name == host; };
  ASSIGN_OR_RETURN(const auto entries, store.History(wanted, most));
  std::transform(entries.rbegin(), entries.rend(), std::back_inserter(events), EventOf);
  return changes_[{host, most}] = events;
}

}  // namespace gpuform::controller
