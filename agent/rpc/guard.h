// Decides who may make a call. Safe to use from many threads.
#pragma once

#include <grpcpp/server_context.h>

#include <functional>
#include <optional>
#include <string>

#include "common/certificate.h"
#include "common/status.h"

namespace gpuform::agent {

enum class Access { kRead, kChange };

// Who a caller says that it is, beside the name in its certificate.
std::string Actor(const std::string& claimed, const std::string& certified);

// Unauthenticated if a certificate that passed the handshake has expired or is revoked. Otherwise
// returns the digest of the node's revocations.
StatusOr<std::string> CheckStillTrusted(const Certificate& peer, const std::string& tls_folder);

class Guard {
 public:
  // With no `tls_folder` every call is allowed: whoever could start the process is trusted.
  explicit Guard(std::optional<std::string> tls_folder) : tls_folder_(std::move(tls_folder)) {}

  const std::optional<std::string>& tls_folder() const { return tls_folder_; }

  // Runs `body`, with the name in the caller's certificate, if that is not revoked and its role
  // allows it.
  grpc::Status Run(grpc::ServerContext* context, Access access,
                   const std::function<absl::Status(const std::string&)>& body) const;

  // For a call that stays open: whether its caller would still be let in.
  absl::Status Recheck(const grpc::ServerContext& context, Access access) const;

  // Whether a caller that was let in has the role for changes too.
  bool MayChange(const grpc::ServerContext& context) const;

 private:
  std::optional<std::string> tls_folder_;
};

}  // namespace gpuform::agent
