// The rollouts and changes that other commands record in the state folder. Safe to use from many
// threads, but only one may call Refresh.
#pragma once

#include <mutex>
#include <set>

#include "controller/watch/fleet_source.h"

namespace gpuform::controller {

struct Rollout;

class RolloutFeed {
 public:
  using Render = std::function<std::string(const Rollout&, bool live)>;

  RolloutFeed(std::string folder, Render render)
      : folder_(std::move(folder)), render_(std::move(render)) {}

  // Returns whether anything may have changed.
  StatusOr<bool> Refresh();

  // The rollout that `gpuform rollout status` would show, as rendered, or "null".
  std::string Shown() const;
  // The hosts that a live controller has out of service.
  std::set<std::string> Moving() const;
  // Newest first. An empty `host` means all.
  StatusOr<std::vector<HostEvent>> Changes(const std::string& host, size_t most) const;

 private:
  StatusOr<bool> Read();

  const std::string folder_;
  const Render render_;
  // What the last Refresh saw: the file's identity and time, and the live rollouts.
  std::string stamp_;
  std::vector<uint32_t> live_;
  mutable std::mutex mutex_;
  std::string shown_ = "null";
  std::set<std::string> moving_;
  // Each open page asks every second, and an answer reads the whole history.
  mutable std::mutex changes_mutex_;
  mutable std::string changes_stamp_;
  mutable std::map<std::pair<std::string, size_t>, std::vector<HostEvent>> changes_;
};

}  // namespace gpuform::controller
