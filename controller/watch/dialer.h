// Makes connections when they are due, each on a thread that ends with the attempt. Hosts whose
// last attempt failed slowly have a queue of their own, so that dead hosts cannot hold up live
// ones. Use it from one thread.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <set>

#include "controller/fleet/fleet.h"

namespace gpuform::controller {

class Dialer {
 public:
  using Clock = std::chrono::steady_clock;
  struct Attempt {
    size_t host = 0;
    StatusOr<std::unique_ptr<AgentClient>> agent;
  };

  // `wake` is called on another thread when an attempt has ended, and not after the destructor.
  Dialer(std::vector<Host> hosts, Fleet::Connector connect, size_t at_once,
         std::function<void()> wake);
  // Leaves the attempts that are under way to end by themselves.
  ~Dialer();

  // Makes a host known by an id that has not been used. The first hosts' ids are their indexes.
  void Add(size_t id, Host host);
  // No attempt for that host is begun or returned after this. `old` is closed on another thread.
  void Remove(size_t id, std::unique_ptr<AgentClient> old);
  // Queues an attempt for the host with that id. `old`, its last connection, is closed on the
  // attempt's thread, since closing can block too.
  void Schedule(size_t host, Clock::time_point when, std::unique_ptr<AgentClient> old = nullptr);
  // Begins the attempts that are due and have room, and returns those that have ended.
  std::vector<Attempt> Advance(Clock::time_point now);
  size_t CountRunning() const { return queues_[0].running.size() + queues_[1].running.size(); }

 private:
  // What the attempts' threads use. They keep it alive after the dialer has gone.
  struct Shared;
  struct Queue {
    std::set<std::pair<Clock::time_point, size_t>> waiting;
    // When each host's attempt began.
    std::map<size_t, Clock::time_point> running;
  };
  struct Target {
    Host host;
    // Its last attempt failed slowly.
    bool slow = false;
    // When its last attempt was due.
    Clock::time_point due_at;
    std::unique_ptr<AgentClient> old;
  };
  // How long an attempt counts against `at_once`.
  Clock::duration Patience(Clock::time_point now) const;
  void BeginDueAttempts(Queue& queue, Clock::time_point now);
  void BeginAttempt(size_t host);
  void CloseUnwanted();

  std::shared_ptr<Shared> shared_;
  size_t at_once_;
  // Indexed by whether the host is slow.
  std::array<Queue, 2> queues_;
  std::map<size_t, Target> targets_;
  // When the latest successful attempt ended, and how long it took.
  Clock::time_point connected_at_;
  Clock::duration connecting_took_{};
  // Connections to hosts that have been removed.
  std::vector<std::unique_ptr<AgentClient>> unwanted_;
};

}  // namespace gpuform::controller
