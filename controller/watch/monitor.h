// All that `gpuform serve` knows of the fleet: it takes the streams' news, stores it, sends the
// alerts and answers the dashboard. Safe to use from many threads, but only one may call Tend.
#pragma once

#include "controller/watch/notifier.h"

namespace gpuform::controller {

class Monitor final : public FleetSource {
 public:
  struct Options {
    std::string state_folder;
    // In milliseconds.
    int64_t keep_for = 0;
    size_t keep_events = 0;
    std::optional<Webhook> webhook;
    AlertTimes alert_times;
    RolloutFeed::Render render_rollout;
    std::function<void(const std::string&)> say;
  };

  // `hosts` must outlive it.
  static StatusOr<std::unique_ptr<Monitor>> Open(const std::vector<Host>& hosts, Options options);
  // Stores what is left.
  ~Monitor() override;

  Status StartAlerts();
  Board& board() { return board_; }
  // Stores what is new and looks at the rollouts. Call it several times a second. A failure is said
  // once, and tried again.
  void Tend();

  uint64_t Version() const override { return board_.version() + stored_version_; }
  void ForEachHost(
      const std::function<void(const Host&, const HostStanding&)>& visit) const override;
  std::optional<v1::NodeState> StateOf(const std::string& host) const override {
    return board_.StateOf(host);
  }
  std::vector<HostEvent> History(const std::string& host, size_t most) const override;
  std::string RolloutJson() const override { return rollouts_.Shown(); }
  std::string Metrics() const override;

 private:
  // Work that is done from time to time, and can fail.
  struct Chore {
    int64_t done_at = 0;
    std::string failure;
  };
  Monitor(const std::vector<Host>& hosts, Options options, std::unique_ptr<ServeStore> store,
          std::map<std::string, ServeStore::KnownHost> known);
  void Note(Chore& chore, const Status& result, int64_t now) const;
  Status Store(bool tidy, int64_t now);

  const Options options_;
  const std::unique_ptr<ServeStore> store_;
  const int64_t started_at_;
  Board board_;
  RolloutFeed rollouts_;
  WebhookCounts webhook_counts_;
  std::unique_ptr<Notifier> notifier_;
  Chore storing_;
  Chore reading_;
  int64_t tidied_at_ = 0;
  std::atomic<bool> store_failing_ = false;
  // Grows when the history or a rollout changes.
  std::atomic<uint64_t> stored_version_ = 0;
};

}  // namespace gpuform::controller
