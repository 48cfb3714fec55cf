#include "controller/watch/rollout_feed.h"

#include <sys/stat.h>

#include "controller/rollout/store.h"
#include "controller/rollout/transitions.h"

namespace gpuform::controller {
namespace {

constexpr size_t kMaxCachedAnswers = 64;

// Changes whenever rollouts.db is written or replaced. Empty while there is no such file.
std::string StampOf(const std::string& folder) {
  struct stat file{};
  if (stat((folder + "/rollouts.db").c_str(), &file) != 0) return "";
  return Format("{} {}.{}", file.st_ino, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

// The store is opened for each use, since the fix for a damaged one is to move it away.
StatusOr<RolloutStore> OpenStore(const std::string& folder) {
  ASSIGN_OR_RETURN(RolloutStore store, RolloutStore::Open({folder}));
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
  // No host may be excused its silence by a rollout that can no longer be read.
  file_stamp_ = "unreadable";
  const std::lock_guard lock(mutex_);
  moving_.clear();
  current_json_ = "null";
  return changed;
}

StatusOr<bool> RolloutFeed::Read() {
  const std::string stamp = StampOf(folder_);
  if (stamp == file_stamp_ && live_.empty()) return false;
  ASSIGN_OR_RETURN(RolloutStore store, OpenStore(folder_));
  // A controller that is killed writes nothing, so an unchanged file is not enough.
  if (stamp == file_stamp_ &&
      !Any(live_, [&](uint32_t id) { return !store.IsLive(id).value_or(false); }))
    return false;

  std::vector<uint32_t> live;
  std::set<std::string> moving;
  std::string json = "null";
  ASSIGN_OR_RETURN(const std::vector<Rollout> open, store.LoadOpen());
  for (const Rollout& one : open) {
    ASSIGN_OR_RETURN(const bool is_live, store.IsLive(one.id));
    if (!is_live) continue;
    live.push_back(one.id);
    for (const std::string& host : HostsWhere(one.schedule, &HostProgress::IsMoving))
      moving.insert(host);
    json = render_(one, true);
  }
  ASSIGN_OR_RETURN(const uint32_t latest, store.LatestId());
  if (live.empty() && latest != 0) {
    ASSIGN_OR_RETURN(Rollout last, store.Peek(latest));
    ForgetRunningSteps(last.schedule);
    json = render_(last, false);
  }
  file_stamp_ = stamp;
  live_ = std::move(live);
  const std::lock_guard lock(mutex_);
  current_json_ = std::move(json);
  moving_ = std::move(moving);
  return true;
}

std::string RolloutFeed::CurrentJson() const {
  const std::lock_guard lock(mutex_);
  return current_json_;
}

std::set<std::string> RolloutFeed::MovingHosts() const {
  const std::lock_guard lock(mutex_);
  return moving_;
}

StatusOr<std::vector<HostEvent>> RolloutFeed::History(const std::string& host, size_t limit) const {
  std::vector<HostEvent> events;
  const std::string stamp = StampOf(folder_);
  if (stamp.empty()) return events;
  const std::lock_guard lock(history_mutex_);
  if (std::exchange(history_stamp_, stamp) != stamp || history_cache_.size() > kMaxCachedAnswers)
    history_cache_.clear();
  if (const auto known = history_cache_.find({host, limit}); known != history_cache_.end())
    return known->second;
  ASSIGN_OR_RETURN(RolloutStore store, OpenStore(folder_));
  const auto wanted = [&](const std::string& name) { return host.empty() || name == host; };
  ASSIGN_OR_RETURN(const auto entries, store.History(wanted, limit));
  std::transform(entries.rbegin(), entries.rend(), std::back_inserter(events), EventOf);
  return history_cache_[{host, limit}] = events;
}

}  // namespace gpuform::controller
