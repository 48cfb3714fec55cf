// The nodes of simulated_agents.cc, and the two ways in which they answer a call.
#pragma once

#include <grpcpp/grpcpp.h>

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

class OpenStream {
 public:
  virtual ~OpenStream() = default;
  // The node's state or mode has changed.
  virtual void Tell() = 0;
  virtual void CountSecond() {}
};

struct Node {
  grpc::Status Refusal() const {
    if (mode == "down") return {grpc::UNAVAILABLE, "the node is down"};
    if (mode == "old") return {grpc::FAILED_PRECONDITION, "agent 0.1.0 speaks protocol 4"};
    return grpc::Status::OK;
  }

  std::string mode = "up";
  std::shared_ptr<const v1::WatchEvent> state = std::make_shared<v1::WatchEvent>();
  std::set<OpenStream*> streams;
  // By the RPC's name.
  std::map<std::string, size_t> calls;
  // Set once it has been changed.
  std::optional<v1::LastChange> last_change;
};

// It guards the nodes and their streams.
inline std::recursive_mutex mutex;
inline std::map<std::string, Node> nodes;

inline Node& NodeOf(const grpc::CallbackServerContext& context) {
  const grpc::string_ref name = context.ExperimentalGetAuthority();
  return nodes.at({name.data(), name.size()});
}

// A stream that lasts until it is ended, its caller goes, or its node goes down. It deletes itself.
template <typename Message>
class NodeStream : public grpc::ServerWriteReactor<Message>, public OpenStream {
 public:
  explicit NodeStream(Node& node) : node_(node) { node_.streams.insert(this); }

  void Tell() final {
    if (const grpc::Status refusal = node_.Refusal(); !refusal.ok()) return End(refusal);
    SendNews();
  }
  void Send(const std::shared_ptr<const Message>& message) {
    if (end_ || node_.mode != "up") return;
    unsent_.push_back(message);
    if (unsent_.size() == 1) this->StartWrite(message.get());
  }
  // A message that is being written still goes out.
  void End(const grpc::Status& status) {
    if (end_) return;
    end_ = status;
    if (unsent_.empty()) this->Finish(status);
  }

 protected:
  const Node& node() const { return node_; }

 private:
  virtual void SendNews() {}

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex);
    unsent_.pop_front();
    if (!ok && !end_) end_ = grpc::Status::CANCELLED;
    if (end_) return this->Finish(*end_);
    if (!unsent_.empty()) this->StartWrite(unsent_.front().get());
  }
  void OnCancel() override {
    const std::lock_guard lock(mutex);
    End(grpc::Status::CANCELLED);
  }
  void OnDone() override {
    const std::lock_guard lock(mutex);
    node_.streams.erase(this);
    delete this;
  }

  Node& node_;
  std::deque<std::shared_ptr<const Message>> unsent_;
  std::optional<grpc::Status> end_;
};

class Unanswered final : public grpc::ServerUnaryReactor {
  void OnCancel() override { Finish(grpc::Status::CANCELLED); }
  void OnDone() override { delete this; }
};

inline grpc::ServerUnaryReactor* Answer(grpc::CallbackServerContext& context,
                                        const grpc::Status& status) {
  if (NodeOf(context).mode == "hung") return new Unanswered;
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(status);
  return reactor;
}

}  // namespace gpuform::controller
