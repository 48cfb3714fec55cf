// The core of `gpuform serve`. It holds the fleet's state, stores its history, has the alerts sent
// and answers the dashboard. Safe to use from many threads, but only one may call RunPeriodicTasks
// and OnInventory.
#pragma once

#include "controller/watch/history_writer.h"
#include "controller/watch/membership.h"
#include "controller/watch/notifier.h"

namespace gpuform::controller {

class Monitor final : public FleetSource {
 public:
  struct Options {
    RecordsPlace place;
    // How others on the same database name this process.
    std::string name;
    // How long history is kept, in milliseconds, and how many events at most.
    int64_t keep_for = 0;
    size_t keep_events = 0;
    std::optional<Webhook> webhook;
    AlertTimes alert_times;
    // As in AlertQueue::Options.
    int64_t database_wait = 0;
    RolloutFeed::Render render_rollout;
    // Prints a line for the operator.
    std::function<void(const std::string&)> say;
  };

  // Refused if another `gpuform serve` keeps its records in the state folder. A shared database
  // that is out of reach is no error, since the fleet must still be watched.
  static StatusOr<std::unique_ptr<Monitor>> Open(const std::vector<Host>& hosts, Options options);
  // Stores what has not been stored yet.
  ~Monitor() override;

  // Does nothing without a webhook.
  Status StartAlerts();
  FleetState& fleet_state() { return fleet_state_; }
  // Watches these hosts from now on. An error is reported, and the hosts stay as they are.
  HostChanges OnInventory(const StatusOr<std::vector<Host>>& hosts);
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
  // A slow write must hold up neither the dashboard nor the alerts, so with a shared database each
  // has a connection of its own. With serve.db, the three are one.
  struct Stores {
    std::shared_ptr<ServeStore> writing;
    std::shared_ptr<ServeStore> reading;
    std::shared_ptr<ServeStore> alerts;
  };
  Monitor(Options options, Stores stores, std::unique_ptr<Membership> membership);
  Duties CurrentDuties() const { return membership_ ? membership_->duties() : Duties(); }
  // What is stored of those of `hosts` that are not watched yet.
  StatusOr<FleetState::KnownHosts> LoadNewHosts(const std::vector<Host>& hosts) const;
  void RecordRun(PeriodicTask& task, const Status& result, int64_t now) const;
  void Store(bool prune, int64_t now);
  void OnStored(const HostEvent& event);

  const Options options_;
  const Stores stores_;
  // Null with a state folder.
  const std::unique_ptr<Membership> membership_;
  const int64_t started_at_;
  FleetState fleet_state_;
  HistoryWriter history_;
  RolloutFeed rollouts_;
  WebhookCounts webhook_counts_;
  std::unique_ptr<Notifier> notifier_;
  PeriodicTask storing_;
  PeriodicTask reading_;
  int64_t pruned_at_ = 0;
  // The version of `fleet_state_` whose unheard hosts `membership_` has.
  uint64_t published_version_ = 0;
  std::atomic<bool> store_failing_ = false;
  // Why the inventory cannot be used. Empty while it can.
  std::string inventory_failure_;
  std::atomic<bool> inventory_failing_ = false;
  // Grows when the history or a rollout changes.
  std::atomic<uint64_t> stored_version_ = 0;
};

}  // namespace gpuform::controller
