// The Enrollment service of enrollment.proto, which manages the node's key, certificate and
// revocations. gRPC calls its methods from many threads.
#pragma once

#include <mutex>

#include "agent/rpc/guard.h"
#include "gpuform/v1/enrollment.grpc.pb.h"

namespace gpuform::agent {

class EnrollmentService final : public v1::Enrollment::Service {
 public:
  explicit EnrollmentService(const Guard& guard) : guard_(guard) {}

  grpc::Status CheckKey(grpc::ServerContext* context, const v1::KeyRequest* request,
                        v1::PublicKey* key) override;
  grpc::Status MakeKey(grpc::ServerContext* context, const v1::KeyRequest* request,
                       v1::PublicKey* key) override;
  grpc::Status Certify(grpc::ServerContext* context, const v1::CertifyRequest* request,
                       v1::PublicKey* key) override;
  grpc::Status ShareRevocations(grpc::ServerContext* context, const v1::RevocationList* request,
                                v1::RevocationList* merged) override;

 private:
  // The daemon's own folder. Only without TLS may the caller name another.
  std::string TlsFolder(const std::string& named) const;

  const Guard& guard_;
  // Guards the new key, and lets only one call write certificates at a time.
  std::mutex mutex_;
  // From MakeKey, until Certify stores it.
  std::string new_key_pem_;
};

}  // namespace gpuform::agent
