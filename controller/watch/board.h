// Where each host stands now, and what has happened since that was last stored. Safe to use from
// many threads.
#pragma once

#include <atomic>

#include "controller/watch/condition.h"
#include "controller/watch/serve_store.h"

namespace gpuform::controller {

class Board {
 public:
  // `hosts` must outlive it. `known` is what was stored.
  Board(const std::vector<Host>& hosts, std::map<std::string, ServeStore::KnownHost> known);

  // `host` is an index into the hosts. An error is a loss.
  void Hear(size_t host, const StatusOr<v1::NodeState>& state, int64_t now);
  void HearHeartbeat(size_t host, int64_t now);

  uint64_t version() const { return version_; }
  // `visit` must not call back.
  void ForEach(const std::function<void(const Host&, const HostCondition&)>& visit) const;
  std::optional<v1::NodeState> StateOf(const std::string& host) const;

  struct Changes {
    std::vector<ServeStore::KnownHost> hosts;
    std::vector<ServeStore::Event> events;
  };
  // Since the last call. `all_hosts` includes those that have only sent heartbeats.
  Changes TakeChanges(bool all_hosts);
  // For changes that could not be stored.
  void PutBack(const Changes& changes);

 private:
  static constexpr int kMaxUnsaved = 100000;
  // Of one message. An agent keeps a tenth of that.
  static constexpr int kMaxNewEvents = 1000;
  static constexpr size_t kLongestEvent = 4096;

  struct Entry {
    HostCondition condition;
    // Serialized, which takes less memory.
    std::string told;
    // As the standing's, but it lasts through a restart.
    v1::Report::State last = v1::Report::STATE_UNSPECIFIED;
    bool changed = false;
  };
  void AddNewEvents(size_t host, const v1::NodeState& state);

  const std::vector<Host>& hosts_;
  std::map<std::string_view, size_t> places_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  std::vector<ServeStore::Event> events_;
  std::atomic<uint64_t> version_ = 1;
};

}  // namespace gpuform::controller
