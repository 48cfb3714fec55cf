// The RPCs of an agent's Enrollment service, which keeps the node's key, certificate and list of
// revocations.
#pragma once

#include "common/revocations.h"
#include "controller/transport/agent_client.h"

namespace gpuform::controller {

class EnrollmentClient {
 public:
  // `agent` must outlive this object. Over SSH, `folder` may name where the node keeps its TLS
  // files. A daemon always uses its own.
  explicit EnrollmentClient(AgentClient& agent, std::string folder = "")
      : agent_(agent), folder_(std::move(folder)) {}

  // The certificate that the node showed. Fails unless the connection is over TLS.
  StatusOr<Certificate> ShownCertificate() const;
  // Revocations::Digest of the node's list, when the connection was made. Only over TLS.
  const std::string& revocations_digest() const { return agent_.revocations_digest_; }

  // InvalidArgument if the node's key does not fit its certificate.
  Status CheckKey();
  // Has the node make a key, which it stores at the next Certify. Returns the public half as PEM.
  StatusOr<std::string> MakeKey();
  // Has the node store `certificate`. Fails with tls.expired if it is not valid by the node's
  // clock.
  Status Certify(const Certificate& certificate, const Certificate& authority);
  // Adds `revocations` to the node's list, and returns that whole list.
  StatusOr<Revocations> Share(const Revocations& revocations);

 private:
  template <typename Response, typename Method, typename Request>
  StatusOr<Response> Call(Method method, Request request);

  AgentClient& agent_;
  std::string folder_;
};

}  // namespace gpuform::controller
