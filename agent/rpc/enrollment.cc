#include "agent/rpc/enrollment.h"

#include "agent/host/log.h"
#include "common/folder.h"
#include "common/openssl.h"
#include "common/revocations.h"

namespace gpuform::agent {
namespace {

Status CheckNewCertificate(const Certificate& certificate, const Certificate& authority,
                           const std::string& key_pem) {
  if (certificate.role() != kNodeRole ||
      X509_check_private_key(certificate.get(), KeyFromPem(key_pem).get()) != 1) {
    return Invalid("the new certificate is not for this node's key");
  }
  return certificate.Verify(authority, "the new certificate");
}

// Replaces only the certificate. It must have the same key, name and authority as the old one.
Status RenewCertificate(const std::string& folder, const Certificate& certificate) {
  ASSIGN_OR_RETURN(const Credentials old, Credentials::Load(folder));
  RETURN_IF_ERROR(CheckNewCertificate(certificate, old.authority, old.key_pem));
  if (certificate.name() != old.certificate.name()) {
    return Invalid("a renewal cannot change the node's name");
  }
  return WriteFileAtomically(folder + Credentials::kCertificateFile, certificate.Pem());
}

// The certificate is written last, since a running agent reloads all three files when it changes.
Status SaveCredentials(const Credentials& credentials) {
  const std::string& folder = credentials.folder;
  RETURN_IF_ERROR(
      CheckNewCertificate(credentials.certificate, credentials.authority, credentials.key_pem));
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  RETURN_IF_ERROR(WriteFileAtomically(folder + Credentials::kKeyFile, credentials.key_pem, 0600));
  RETURN_IF_ERROR(
      WriteFileAtomically(folder + Credentials::kAuthorityFile, credentials.authority.Pem()));
  return WriteFileAtomically(folder + Credentials::kCertificateFile, credentials.certificate.Pem());
}

}  // namespace

std::string EnrollmentService::TlsFolder(const std::string& named) const {
  return guard_.tls_folder().value_or(named.empty() ? kNodeTlsFolder : named);
}

grpc::Status EnrollmentService::CheckKey(grpc::ServerContext* context,
                                         const v1::KeyRequest* request, v1::PublicKey* key) {
  return guard_.Run(context, Access::kRead, [&](const std::string&) -> Status {
    ASSIGN_OR_RETURN(const Credentials own, Credentials::Load(TlsFolder(request->folder())));
    key->set_pem(PublicPem(X509_get0_pubkey(own.certificate.get())));
    return OkStatus();
  });
}

grpc::Status EnrollmentService::MakeKey(grpc::ServerContext* context,
                                        const v1::KeyRequest* /*request*/, v1::PublicKey* key) {
  return guard_.Run(context, Access::kChange, [&](const std::string&) -> Status {
    if (guard_.tls_folder()) return Refused("only `gpuform enroll` gives a node a new key");
    const PrivateKey made(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
    if (!made) return Failed("cannot make a key");
    const std::lock_guard lock(mutex_);
    new_key_pem_ = CaptureBioOutput([&](BIO* bio) {
      PEM_write_bio_PrivateKey(bio, made.get(), nullptr, nullptr, 0, nullptr, nullptr);
    });
    key->set_pem(PublicPem(made.get()));
    return OkStatus();
  });
}

grpc::Status EnrollmentService::Certify(grpc::ServerContext* context,
                                        const v1::CertifyRequest* request, v1::PublicKey* key) {
  return guard_.Run(context, Access::kChange, [&](const std::string& caller) -> Status {
    ASSIGN_OR_RETURN(const Certificate certificate,
                     Certificate::FromPem(request->certificate_pem()));
    key->set_pem(PublicPem(X509_get0_pubkey(certificate.get())));
    const std::string folder = TlsFolder(request->folder());
    const std::lock_guard lock(mutex_);
    if (!new_key_pem_.empty()) {
      ASSIGN_OR_RETURN(const Certificate authority, Certificate::FromPem(request->authority_pem()));
      return SaveCredentials({folder, authority, certificate, new_key_pem_});
    }
    RETURN_IF_ERROR(RenewCertificate(folder, certificate));
    LogInfo(
        Format("'{}' renewed the certificate until {}", caller, Timestamp(certificate.expires())));
    return OkStatus();
  });
}

grpc::Status EnrollmentService::ShareRevocations(grpc::ServerContext* context,
                                                 const v1::RevocationList* request,
                                                 v1::RevocationList* merged) {
  // A viewer may do this too, since only entries that the authority has signed are added.
  return guard_.Run(context, Access::kRead, [&](const std::string&) -> Status {
    ASSIGN_OR_RETURN(const Credentials own, Credentials::Load(TlsFolder(request->folder())));
    ASSIGN_OR_RETURN(const Revocations received, Revocations::Parse(request->text()));
    ASSIGN_OR_RETURN(const Revocations all, received.MergeInto(own.folder, own.authority, true));
    merged->set_text(all.Text());
    return OkStatus();
  });
}

}  // namespace gpuform::agent
