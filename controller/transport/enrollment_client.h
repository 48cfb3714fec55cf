// The calls that look after a node's certificates, on a connection to its agent.
#pragma once

#include "common/revocations.h"
#include "controller/transport/agent_client.h"

namespace gpuform::controller {

class EnrollmentClient {
 public:
  // `folder` is where the node keeps them, if it is reached over SSH and that is not the usual one.
  explicit EnrollmentClient(AgentClient& agent, std::string folder = "")
      : agent_(agent), folder_(std::move(folder)) {}

  // Over TLS only.
  const std::optional<Certificate>& certificate() const { return agent_.peer_; }
  // Empty for an agent from before revocation.
  const std::string& revocations_digest() const { return agent_.revocations_digest_; }

  Status CheckKey();
  // Returns its public half.
  StatusOr<std::string> MakeKey();
  Status Certify(const Certificate& certificate, const Certificate& authority);
  // Returns the node's whole list.
  StatusOr<Revocations> Share(const Revocations& revocations);

 private:
  template <typename Response, typename Call, typename Request>
  StatusOr<Response> Ask(Call call, Request request);

  AgentClient& agent_;
  std::string folder_;
};

}  // namespace gpuform::controller
