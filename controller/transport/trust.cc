#include "controller/transport/trust.h"

#include "common/file.h"
#include "controller/transport/earlier_certificate.h"
#include "controller/transport/enrollment_client.h"

namespace gpuform::controller {
namespace {

constexpr int kWarnWithinSeconds = 30 * 24 * 3600;

// What to tell the user of an attempt to renew; empty for nothing.
std::string RenewalMessage(const std::string& whose, const Certificate& old,
                           const StatusOr<Certificate>& renewed) {
  if (renewed.ok()) {
    return Format("renewed {} certificate until {}", whose,
                  Timestamp(renewed->expires()).substr(0, 10));
  }
  if (old.expires() > std::time(nullptr) + kWarnWithinSeconds) return "";
  return Format("warning: {} certificate expires at {}, and was not renewed: {}", whose,
                Timestamp(old.expires()), MessageOf(renewed.status()));
}

// Renews this controller's certificate. The key stays, so that one rename makes the change, and
// other commands never see a key and a certificate that do not fit.
StatusOr<Certificate> RenewOwn(const Authority& authority, const Credentials& own) {
  ASSIGN_OR_RETURN(const Certificate renewed, authority.Renew(own.certificate));
  RETURN_IF_ERROR(renewed.Verify(own.authority, "the new certificate"));
  RETURN_IF_ERROR(WriteFileAtomically(own.folder + kEarlierCertificateFile, own.certificate.Pem()));
  RETURN_IF_ERROR(WriteFileAtomically(own.folder + Credentials::kCertificateFile, renewed.Pem()));
  return renewed;
}

}  // namespace

StatusOr<std::shared_ptr<Trust>> Trust::Load(const Authority& authority, Say say) {
  ASSIGN_OR_RETURN(Credentials own, authority.OwnCredentials());
  ASSIGN_OR_RETURN(Revocations revoked, authority.Revoked());
  if (IsDueForRenewal(own.certificate)) {
    const auto renewed = RenewOwn(authority, own);
    const std::string message = RenewalMessage("this controller's", own.certificate, renewed);
    if (!message.empty()) say(message);
    if (renewed.ok()) own.certificate = *renewed;
  }
  return std::shared_ptr<Trust>(new Trust(authority, own, std::move(revoked), std::move(say)));
}

Revocations Trust::revoked() const {
  const std::lock_guard lock(mutex_);
  return revoked_;
}

Status Trust::CheckNotRevoked(const Host& host, AgentClient& agent) const {
  ASSIGN_OR_RETURN(const Certificate shown, EnrollmentClient(agent).ShownCertificate());
  const auto time = revoked().RevokedAt(shown);
  if (!time) return OkStatus();
  return Unavailable("the node's certificate was revoked at {}", Timestamp(*time))
      .Id(FindingId::kTlsRevoked)
      .Fix("Once the host can be trusted again, `gpuform enroll {}` gives it a new key.",
           host.name);
}

StatusOr<std::unique_ptr<AgentClient>> Trust::ConnectWithoutUpkeep(const Host& host) {
  ASSIGN_OR_RETURN(auto agent, AgentClient::OverTls(host, credentials_));
  RETURN_IF_ERROR(CheckNotRevoked(host, *agent));
  return agent;
}

Status Trust::ShareRevocations(AgentClient& agent) {
  EnrollmentClient node(agent);
  const Revocations ours = revoked();
  if (node.revocations_digest() == ours.Digest()) return OkStatus();
  ASSIGN_OR_RETURN(const Revocations merged, node.Share(ours));
  if (merged.Digest() == ours.Digest()) return OkStatus();
  // A node keeps only the revocations that its own authority has signed.
  if (!merged.Includes(ours)) return Refused("the node's certificate authority is another one");
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(revoked_, authority_.AddRevocations(merged, credentials_.authority));
  return OkStatus();
}

StatusOr<Certificate> Trust::Renew(AgentClient& agent) const {
  EnrollmentClient node(agent);
  ASSIGN_OR_RETURN(const Certificate shown, node.ShownCertificate());
  ASSIGN_OR_RETURN(const Certificate renewed, authority_.Renew(shown));
  RETURN_IF_ERROR(node.Certify(renewed, credentials_.authority));
  return renewed;
}

StatusOr<std::unique_ptr<AgentClient>> Trust::Connect(const Host& host) {
  ASSIGN_OR_RETURN(auto agent, ConnectWithoutUpkeep(host));
  if (const Status shared = ShareRevocations(*agent); !shared.ok()) {
    say_(Format("warning: {} may still accept revoked certificates: {}", host.name,
                MessageOf(shared)));
  }
  // The node may just have told us of its own revocation.
  RETURN_IF_ERROR(CheckNotRevoked(host, *agent));
  ASSIGN_OR_RETURN(const Certificate shown, EnrollmentClient(*agent).ShownCertificate());
  if (IsDueForRenewal(shown)) {
    const std::string message = RenewalMessage(host.name + "'s", shown, Renew(*agent));
    if (!message.empty()) say_(message);
  }
  return agent;
}

}  // namespace gpuform::controller
