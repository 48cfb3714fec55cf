// AgentClient's WatchServing call. It uses gRPC's callbacks, so a large fleet needs no thread for
// each host.
#include <grpcpp/support/client_callback.h>

#include <condition_variable>
#include <mutex>

#include "controller/transport/agent_connection.h"

namespace gpuform::controller {
namespace {

class ServingCall final : public grpc::ClientReadReactor<v1::ServingEvent>, public OpenCall {
 public:
  ServingCall(v1::Agent::Stub& stub, const Strings& units, std::function<void()> on_news)
      : on_news_(std::move(on_news)) {
    request_.mutable_units()->Assign(units.begin(), units.end());
    stub.async()->WatchServing(&context_, &request_, this);
    StartRead(&event_);
    StartCall();
  }
  ServingCall(const ServingCall&) = delete;
  ServingCall& operator=(const ServingCall&) = delete;

  ~ServingCall() override {
    context_.TryCancel();
    std::unique_lock lock(mutex_);
    ended_signal_.wait(lock, [&] { return ended_; });
  }

  bool HasEnded() override {
    const std::lock_guard lock(mutex_);
    return ended_;
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return;
    on_news_();
    StartRead(&event_);
  }

  // The news is given under the lock, so that whoever acts on it finds the call ended.
  void OnDone(const grpc::Status& /*status*/) override {
    const std::lock_guard lock(mutex_);
    ended_ = true;
    on_news_();
    ended_signal_.notify_one();
  }

  const std::function<void()> on_news_;
  grpc::ClientContext context_;
  v1::WatchServingRequest request_;
  v1::ServingEvent event_;
  std::mutex mutex_;
  std::condition_variable ended_signal_;
  bool ended_ = false;
};

}  // namespace

void AgentClient::WatchServing(const Strings& units, const std::function<void()>& on_news) {
  std::unique_ptr<OpenCall>& call = connection_->serving_watch;
  if (call != nullptr && !call->HasEnded()) return;
  call = std::make_unique<ServingCall>(*connection_->stub, units, on_news);
}

}  // namespace gpuform::controller
