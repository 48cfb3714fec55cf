// Keeps a process's alerts in step with the stored ones, and says which message it may send. A
// message is stored before it is sent, and stays stored until the webhook has accepted it. So a
// restart loses none, and of several processes with one webhook, only one announces a cause.
//
// While the store fails, no process can tell whether the others live. Each then goes on deciding
// about its own hosts, but holds the messages back. At last it alerts alone, about all hosts: a
// message that comes twice is better than a fleet that nobody watches. When the store is back, each
// adds its decisions to the stored ones.
//
// It reads no clock and sends nothing; Notifier does both. Use it from one thread.
#pragma once

#include "controller/watch/alerts.h"
#include "controller/watch/duties.h"

namespace gpuform::controller {

class AlertQueue {
 public:
  struct Options {
    AlertTimes times;
    // Webhook::Fingerprint.
    std::string webhook;
    // How long the process that sends waits for a shared database before it alerts alone, in
    // milliseconds. One that stands by waits five times as long.
    int64_t database_wait = 0;
  };

  // `store` must outlive it.
  AlertQueue(ServeStore& store, Options options);

  // Adopts the stored alerts, if another process has written them since this one last did.
  Status Load() { return Load(false); }
  // Adds the messages that are due. `steady_now` is by a clock that cannot be set.
  void Update(const FleetState& fleet, const std::set<std::string>& moving, const Duties& duties,
              int64_t now, int64_t steady_now);
  // The body to send, if the last Update left it to this process to send one.
  std::optional<std::string> Next();
  // Removes that message, which has been delivered or given up.
  void Pop();

  // Whether it alerts without the store.
  bool alone() const { return alone_; }
  // Whether sending is this process's job.
  bool sends() const { return sends_; }
  size_t CountWaiting() { return sends_ ? alerts_.unsent().size() : 0; }
  // How many messages have been dropped since the last call, because too many were waiting.
  size_t TakeOverflow() { return std::exchange(overflow_, 0); }

 private:
  // With `drop_held`, the decisions that have not been sent are given up.
  Status Load(bool drop_held);
  // Makes this process's unstored decisions again, on alerts that have just been restored.
  void RedoUnstored();
  // Loads, if this process can tell what its job is. Returns whether it has.
  bool Rejoin(const Duties& duties);
  void Decide(const FleetState& fleet, const std::set<std::string>& moving, const Duties& duties,
              bool for_all_hosts, int64_t now);
  void RemoveOldest();
  // Aborted if another process has written meanwhile.
  Status Save();
  int64_t WaitBeforeAlone(const Duties& duties) const;

  ServeStore& store_;
  const Options options_;
  const std::string writer_;
  Alerts alerts_;
  // The stored version that `alerts_` was made from. Unset until the store has answered.
  std::optional<int64_t> version_;
  bool unsaved_ = false;
  // The messages that Pop has removed, and that the store may still have.
  std::deque<std::string> popped_;
  // The decisions that are not stored: those whose messages wait, oldest first, and the sum of
  // those that have been sent, by each alert's start and key.
  std::deque<Announcement> held_;
  std::map<std::pair<int64_t, std::string>, Announcement> sent_;
  // Since the last Load, it has decided as the one that sends.
  bool decided_as_sender_ = false;
  // The `now` of the last Update.
  int64_t updated_at_ = 0;
  std::optional<int64_t> failing_since_;
  bool alone_ = false;
  bool sends_ = false;
  size_t overflow_ = 0;
};

}  // namespace gpuform::controller
