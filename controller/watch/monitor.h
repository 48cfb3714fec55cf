// The core of `gpuform serve`. It holds the fleet's state, stores its history, has the alerts sent
// and answers the dashboard. Safe to use from many threads, but only one may call RunPeriodicTasks.
#pragma once

#include "controller/watch/notifier.h"

namespace gpuform::controller {

class Monitor final : public FleetSource {
 public:
  struct Options {
    std::string state_folder;
    // How long history is kept, in milliseconds, and how many events at most.
    int64_t keep_for = 0;
    size_t keep_events = 0;
    std::optional<Webhook> webhook;
    AlertTimes alert_times;
    RolloutFeed::Render render_rollout;
    // Prints a line for the operator.
    std::function<void(const std::string&)> say;
  };

  // `hosts` must outlive it. Refused if another `gpuform serve` is using the state folder.
  static StatusOr<std::unique_ptr<Monitor>> Open(const std::vector<Host>& hosts, Options options);
  // Stores what has not been stored yet.
  ~Monitor() override;

  // Does nothing without a webhook.
  Status StartAlerts();
  FleetState& fleet_state() { return fleet_state_; }
  // Stores what is new, deletes old history and rereads the rollouts. Call it several times a
  // second. A task that fails is reported once, and tried again later.
  void RunPeriodicTasks();

  uint64_t Version() const override { return fleet_state_.version() + stored_version_; }
  void ForEachHost(
      const std::function<void(const Host&, const HostOverview&)>& visit) const override;
  std::optional<v1::NodeState> StateOf(const std::string& host) const override {
    return fleet_state_.StateOf(host);
  }
  std::vector<HostEvent> History(const std::string& host, size_t limit) const override;
  std::string RolloutJson() const override { return rollouts_.CurrentJson(); }
  std::string Metrics() const override;

 private:
  struct PeriodicTask {
    int64_t done_at = 0;
    // The last run's error. Empty if it succeeded.
    std::string failure;
  };
  Monitor(const std::vector<Host>& hosts, Options options, std::unique_ptr<ServeStore> store,
          std::map<std::string, ServeStore::KnownHost> known, RetentionClock retention_clock);
  void RecordRun(PeriodicTask& task, const Status& result, int64_t now) const;
  // With `prune`, it also stores when each host was last heard, and deletes old history.
  Status Store(bool prune, int64_t now);
  // Advances the retention clock, and returns the time before which history has expired.
  int64_t AdvanceExpiryTime(int64_t now);

  const Options options_;
  const std::unique_ptr<ServeStore> store_;
  const int64_t started_at_;
  FleetState fleet_state_;
  RolloutFeed rollouts_;
  WebhookCounts webhook_counts_;
  std::unique_ptr<Notifier> notifier_;
  PeriodicTask storing_;
  PeriodicTask reading_;
  int64_t pruned_at_ = 0;
  RetentionClock retention_clock_;
  // SteadyNow() when that clock was last advanced.
  int64_t retention_advanced_at_;
  std::atomic<bool> store_failing_ = false;
  // Grows when the history or a rollout changes.
  std::atomic<uint64_t> stored_version_ = 0;
};

}  // namespace gpuform::controller
