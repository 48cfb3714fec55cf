// The single calls about drift, on a connection to an agent.
#pragma once

#include "controller/transport/agent_client.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

class DriftClient {
 public:
  explicit DriftClient(AgentClient& agent) : agent_(agent) {}

  StatusOr<v1::NodeState> Look(bool deep);
  StatusOr<v1::NodeState> Hold(const v1::HoldRequest& request);

  // For a stream. It works for as long as the AgentClient lives.
  const std::shared_ptr<grpc::Channel>& channel() const { return agent_.channel_; }

 private:
  template <typename Call, typename Request>
  StatusOr<v1::NodeState> Ask(Call call, const Request& request);

  AgentClient& agent_;
};

}  // namespace gpuform::controller
