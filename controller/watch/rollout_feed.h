// Reads, for `gpuform serve`, the rollouts and the history that other commands write to
// the records. Safe to use from many threads, but only one may call Refresh and Forget.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <set>

#include "controller/records/place.h"
#include "controller/watch/fleet_source.h"

namespace gpuform::controller {

struct Rollout;
class RolloutStore;

class RolloutFeed {
 public:
  // Gives a rollout's JSON. It is passed in, since the command line's layer owns that form.
  using Render = std::function<std::string(const Rollout&, bool live)>;

  RolloutFeed(RecordsPlace place, Render render);
  ~RolloutFeed();

  // Rereads the store if it has changed, and returns whether it did. After an error it shows no
  // rollout.
  StatusOr<bool> Refresh();
  // Shows no rollout until the next Refresh.
  void Forget();

  // The rollout that `gpuform rollout status` would show, as rendered, or "null".
  std::string CurrentJson() const;
  // The hosts that a live controller has out of service.
  std::set<std::string> MovingHosts() const;
  // Newest first. An empty `host` means all.
  StatusOr<std::vector<HostEvent>> History(const std::string& host, size_t limit) const;

 private:
  // An open store, and what tells its contents from any earlier ones.
  struct Reader {
    std::unique_ptr<RolloutStore> store;
    std::string stamp;
  };
  // Opens the store if it must, and returns whether its contents have changed since the last call.
  // `reader.store` is null if a state folder has no records yet.
  StatusOr<bool> Reopen(Reader& reader) const;
  StatusOr<bool> Read();
  Status ReadRollouts(RolloutStore& store);
  StatusOr<std::vector<HostEvent>> ReadHistory(const std::string& host, size_t limit) const;

  const RecordsPlace place_;
  const Render render_;
  Reader reader_;
  // What the last Refresh saw: the open rollouts, and those of them that have a controller.
  std::vector<uint32_t> open_;
  std::vector<uint32_t> live_;
  std::chrono::steady_clock::time_point rest_until_;
  mutable std::mutex mutex_;
  std::string current_json_ = "null";
  std::set<std::string> moving_;
  // History's answers are cached, since each open page asks every second.
  mutable std::mutex history_mutex_;
  mutable Reader history_reader_;
  mutable std::map<std::pair<std::string, size_t>, std::vector<HostEvent>> history_cache_;
};

}  // namespace gpuform::controller
