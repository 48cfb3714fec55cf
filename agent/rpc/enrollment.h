// The gRPC service that looks after the node's key and certificates.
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
                                v1::RevocationList* sum) override;

 private:
  std::string Folder(const std::string& named) const;

  const Guard& guard_;
  std::mutex mutex_;
  std::string new_key_pem_;
};

}  // namespace gpuform::agent
