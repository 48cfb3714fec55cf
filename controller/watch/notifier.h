// Sends the messages of an AlertQueue to a webhook, in order, on a thread of its own.
#pragma once

#include <condition_variable>
#include <thread>

#include "controller/watch/alert_queue.h"
#include "controller/watch/rollout_feed.h"
#include "controller/watch/webhook.h"

namespace gpuform::controller {

// Numbers of messages, for the metrics. `failed` counts attempts.
struct WebhookCounts {
  // Whether this process sends them, and not another.
  std::atomic<bool> sending = false;
  std::atomic<uint64_t> waiting = 0;
  std::atomic<uint64_t> sent = 0;
  std::atomic<uint64_t> failed = 0;
  std::atomic<uint64_t> dropped = 0;
};

class Notifier {
 public:
  // What these refer to must outlive the notifier.
  struct Context {
    const FleetState& fleet;
    const RolloutFeed& rollouts;
    ServeStore& store;
    WebhookCounts& counts;
    std::function<Duties()> duties;
    std::function<void(const std::string&)> say;
  };

  // Goes on from the alerts that are stored. Fails if they cannot be read, unless a shared
  // database is only out of reach.
  static StatusOr<std::unique_ptr<Notifier>> Start(const Webhook& webhook,
                                                   const AlertQueue::Options& options,
                                                   const Context& context);
  // Waits for the answer to a message that is on its way, so that it is not sent again.
  ~Notifier();

 private:
  Notifier(Webhook webhook, const AlertQueue::Options& options, Context context)
      : webhook_(std::move(webhook)),
        context_(std::move(context)),
        queue_(context_.store, options) {}
  void Run();
  // Returns whether the message has been delivered or dropped. If not, it is tried again later.
  bool Send(const std::string& body);
  void UpdateQueue();

  const Webhook webhook_;
  const Context context_;
  AlertQueue queue_;
  // How many attempts in a row have failed, and the last error, so that each is reported once.
  int failures_ = 0;
  std::string failure_;
  std::chrono::steady_clock::time_point retry_at_;
  std::mutex mutex_;
  std::condition_variable stop_asked_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace gpuform::controller
