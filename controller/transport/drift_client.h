// The unary RPCs of an agent's DriftWatch service. watch_calls.h has the streaming one.
#pragma once

#include "controller/transport/agent_client.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

class DriftClient {
 public:
  // `agent` must outlive this object.
  explicit DriftClient(AgentClient& agent) : agent_(agent) {}

  // Has the node scan for drift now, with the Look RPC. With `deep` it hashes every file.
  StatusOr<v1::NodeState> Scan(bool deep);
  // Suspends automatic repair, or resumes it if the request has 0 seconds.
  StatusOr<v1::NodeState> Hold(const v1::HoldRequest& request);

  // For opening a Watch stream. It works for as long as the AgentClient lives.
  const std::shared_ptr<grpc::Channel>& channel() const { return agent_.channel_; }

 private:
  template <typename Method, typename Request>
  StatusOr<v1::NodeState> Call(Method method, const Request& request);

  AgentClient& agent_;
};

}  // namespace gpuform::controller
