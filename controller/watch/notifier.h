// Sends alerts to a webhook, in order, on a thread of its own. A message is stored before it is
// sent and until it is taken.
#pragma once

#include <condition_variable>
#include <thread>

#include "controller/watch/alerts.h"
#include "controller/watch/rollout_feed.h"
#include "controller/watch/webhook.h"

namespace gpuform::controller {

struct WebhookCounts {
  std::atomic<uint64_t> waiting = 0;
  std::atomic<uint64_t> sent = 0;
  std::atomic<uint64_t> failed = 0;
  std::atomic<uint64_t> dropped = 0;
};

class Notifier {
 public:
  // These must outlive the notifier.
  struct Means {
    const Board& board;
    const RolloutFeed& rollouts;
    ServeStore& store;
    WebhookCounts& counts;
    std::function<void(const std::string&)> say;
  };

  static StatusOr<std::unique_ptr<Notifier>> Start(const Webhook& webhook, const AlertTimes& times,
                                                   const Means& means);
  // Waits for the answer to a message that is on its way, so that it is not sent again.
  ~Notifier();

 private:
  Notifier(Webhook webhook, const AlertTimes& times, Means means)
      : webhook_(std::move(webhook)), means_(std::move(means)), alerts_(times) {}
  void Run();
  // Returns whether the message is done with.
  bool SendOldest();
  void Save();

  const Webhook webhook_;
  const Means means_;
  Alerts alerts_;
  bool unsaved_ = false;
  // Of the attempts since the last success.
  int failures_ = 0;
  std::string failure_;
  std::chrono::steady_clock::time_point send_at_;
  std::mutex mutex_;
  std::condition_variable stop_asked_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace gpuform::controller
