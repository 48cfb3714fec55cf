#include "agent/rpc/guard.h"

#include <grpc/grpc_security_constants.h>
#include <malloc.h>

#include "agent/host/log.h"
#include "common/protocol.h"
#include "common/revocations.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

StatusOr<Certificate> PeerCertificate(const grpc::ServerContext& context) {
  const auto pems = context.auth_context()->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  if (pems.empty()) return absl::UnauthenticatedError("the caller showed no certificate");
  return Certificate::FromPem(std::string(pems[0].data(), pems[0].size()));
}

// Returns the name in the caller's certificate. `digest` is set to that of the node's revocations
// even if the role is then refused, so that any trusted caller can tell whether they are current.
StatusOr<std::string> Admit(const grpc::ServerContext& context, const std::string& tls_folder,
                            Access access, std::optional<std::string>& digest) {
  ASSIGN_OR_RETURN(const Certificate peer, PeerCertificate(context));
  ASSIGN_OR_RETURN(digest, CheckStillTrusted(peer, tls_folder));
  if (peer.role() == kOperatorRole || (peer.role() == kViewerRole && access == Access::kRead))
    return peer.name();
  const std::string why = Format("the certificate '{}' has the role '{}', and this needs '{}'",
                                 peer.name(), peer.role(), kOperatorRole);
  LogWarning(Format("refused {}: {}", context.peer(), why));
  return Error(absl::StatusCode::kPermissionDenied, why).Id(FindingId::kTlsRole);
}

}  // namespace

StatusOr<std::string> CheckStillTrusted(const Certificate& peer, const std::string& tls_folder) {
  // A connection can outlive the certificate that opened it.
  if (peer.expires() < std::time(nullptr)) {
    return absl::UnauthenticatedError(
        Format("the certificate '{}' expired at {}", peer.name(), Timestamp(peer.expires())));
  }
  // Read for each call, so that a revocation also takes effect on a connection that is open.
  const auto revoked = Revocations::Load(tls_folder);
  if (!revoked.ok()) return Status(kRevocationsUnreadable, MessageOf(revoked.status()));
  if (const auto time = revoked->RevokedAt(peer)) {
    const std::string why =
        Format("the certificate '{}' was revoked at {}", peer.name(), Timestamp(*time));
    LogWarning("refused a call: " + why);
    return absl::UnauthenticatedError(why);
  }
  return revoked->Digest();
}

absl::Status Guard::Recheck(const grpc::ServerContext& context, Access access) const {
  std::optional<std::string> digest;
  return tls_folder_ ? Admit(context, *tls_folder_, access, digest).status() : OkStatus();
}

bool Guard::MayChange(const grpc::ServerContext& context) const {
  if (!tls_folder_) return true;
  const auto peer = PeerCertificate(context);
  return peer.ok() && peer->role() == kOperatorRole;
}

std::string Actor(const std::string& claimed, const std::string& certificate_name) {
  const std::string name = claimed.empty() ? "someone" : Printable(claimed.substr(0, 200));
  return certificate_name.empty() ? name : Format("{} (certificate '{}')", name, certificate_name);
}

grpc::Status Guard::Run(grpc::ServerContext* context, Access access,
                        const std::function<absl::Status(const std::string&)>& body) const {
  const absl::Status result = [&]() -> absl::Status {
    if (!tls_folder_) return body("");
    std::optional<std::string> digest;
    const auto name = Admit(*context, *tls_folder_, access, digest);
    if (digest) context->AddTrailingMetadata(kRevocationsTrailer, *digest);
    return name.ok() ? body(*name) : name.status();
  }();
  if (const std::string id = IdOf(result); !id.empty())
    context->AddTrailingMetadata(kFindingTrailer, id);
  // The agent is nearly always idle, so give the memory that the call used back to the system.
  malloc_trim(0);
  return {static_cast<grpc::StatusCode>(result.code()), MessageOf(result)};
}

}  // namespace gpuform::agent
