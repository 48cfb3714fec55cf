// Reads, for `gpuform serve`, the rollouts and the history that other commands write to
// rollouts.db. Safe to use from many threads, but only one may call Refresh.
#pragma once

#include <mutex>
#include <set>

#include "controller/watch/fleet_source.h"

namespace gpuform::controller {

struct Rollout;

class RolloutFeed {
 public:
  // Gives a rollout's JSON. It is passed in, since the command line's layer owns that form.
  using Render = std::function<std::string(const Rollout&, bool live)>;

  RolloutFeed(std::string folder, Render render)
      : folder_(std::move(folder)), render_(std::move(render)) {}

  // Rereads the store if it has changed, and returns whether it did. After an error it shows no
  // rollout.
  StatusOr<bool> Refresh();

  // The rollout that `gpuform rollout status` would show, as rendered, or "null".
  std::string CurrentJson() const;
  // The hosts that a live controller has out of service.
  std::set<std::string> MovingHosts() const;
  // Newest first. An empty `host` means all.
  StatusOr<std::vector<HostEvent>> History(const std::string& host, size_t limit) const;

 private:
  StatusOr<bool> Read();

  const std::string folder_;
  const Render render_;
  // What the last Refresh saw: the file's identity and time, and the live rollouts.
  std::string file_stamp_;
  std::vector<uint32_t> live_;
  mutable std::mutex mutex_;
  std::string current_json_ = "null";
  std::set<std::string> moving_;
  // History's answers are cached, since each open page asks every second and an answer reads the
  // whole table.
  mutable std::mutex history_mutex_;
  mutable std::string history_stamp_;
  mutable std::map<std::pair<std::string, size_t>, std::vector<HostEvent>> history_cache_;
};

}  // namespace gpuform::controller
