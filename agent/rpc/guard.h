// Decides who may make a call, by the caller's certificate. Every method of the agent's services
// runs through it. Safe to use from many threads.
#pragma once

#include <grpcpp/server_context.h>

#include <functional>
#include <optional>
#include <string>

#include "common/certificate.h"
#include "common/status.h"

namespace gpuform::agent {

// The role `viewer` may read. A change needs the role `operator`.
enum class Access { kRead, kChange };

// Names a caller for records and logs: who it claims to be, and the name in its certificate, if
// any.
std::string Actor(const std::string& claimed, const std::string& certificate_name);

// Checks a certificate that has passed the handshake, and returns the digest of the node's list of
// revocations. The error is Unauthenticated if it has since expired or been revoked, and
// kRevocationsUnreadable if that list cannot be read.
StatusOr<std::string> CheckStillTrusted(const Certificate& peer, const std::string& tls_folder);

class Guard {
 public:
  // Without a `tls_folder` every call is allowed, since whoever could start this process is
  // trusted.
  explicit Guard(std::optional<std::string> tls_folder) : tls_folder_(std::move(tls_folder)) {}

  const std::optional<std::string>& tls_folder() const { return tls_folder_; }

  // Runs `body` if the caller's certificate is still trusted and its role allows `access`. `body`
  // gets the name in the certificate, or "" without TLS. An error's finding id, if it has one, goes
  // to the caller in a trailer.
  grpc::Status Run(grpc::ServerContext* context, Access access,
                   const std::function<absl::Status(const std::string&)>& body) const;

  // For a call that stays open: OK if its caller would still be admitted.
  absl::Status Recheck(const grpc::ServerContext& context, Access access) const;

  // Whether a caller that was admitted to read could also make changes.
  bool MayChange(const grpc::ServerContext& context) const;

 private:
  std::optional<std::string> tls_folder_;
};

}  // namespace gpuform::agent
