// The inside of an AgentClient, which only its own files see.
#pragma once

#include <grpcpp/resource_quota.h>

#include "controller/ssh/channel.h"
#include "controller/transport/agent_client.h"
#include "gpuform/v1/agent.grpc.pb.h"

namespace gpuform::controller {

inline constexpr char kUpgrade[] =
    "Upgrade gpuform-agent on that node with `gpuform enroll`, or add --ssh.";

struct AgentClient::Connection {
  // A channel on a descriptor does not keep it, and it limits nothing once it is gone.
  grpc::ResourceQuota buffers;
  std::unique_ptr<SshChannel> ssh;
  std::unique_ptr<v1::Agent::Stub> stub;
  // For an agent that is a child: its id, and a second handle on its socket.
  pid_t child = 0;
  Fd socket;
  // A call has gone unanswered, so a child may never end.
  bool fell_silent = false;
  std::unique_ptr<grpc::ClientContext> reserving;
  std::unique_ptr<grpc::ClientReader<v1::Report>> reservation;
};

}  // namespace gpuform::controller
