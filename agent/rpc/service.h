// The gRPC face of the engine.
#pragma once

#include "agent/engine/engine.h"
#include "common/status.h"
#include "gpuform/v1/agent.grpc.pb.h"

namespace gpuform {

class Service final : public v1::Agent::Service {
 public:
  // Without `check_roles` every call is allowed: whoever could start the process is trusted.
  Service(const Engine& engine, bool check_roles) : engine_(engine), check_roles_(check_roles) {}

  grpc::Status Hello(grpc::ServerContext* context, const v1::HelloRequest* request,
                     v1::HelloResponse* response) override;
  grpc::Status Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                    v1::Report* report) override;
  grpc::Status PutBlob(grpc::ServerContext* context, grpc::ServerReader<v1::BlobChunk>* reader,
                       v1::PutBlobResponse* response) override;
  grpc::Status Apply(grpc::ServerContext* context, const v1::ApplyRequest* request,
                     grpc::ServerWriter<v1::ApplyEvent>* writer) override;
  grpc::Status Recover(grpc::ServerContext* context, const v1::RecoverRequest* request,
                       v1::Report* report) override;
  grpc::Status Status(grpc::ServerContext* context, const v1::StatusRequest* request,
                      v1::Report* report) override;
  grpc::Status Attach(grpc::ServerContext* context, const v1::AttachRequest* request,
                      grpc::ServerWriter<v1::ApplyEvent>* writer) override;
  grpc::Status Generations(grpc::ServerContext* context, const v1::GenerationsRequest* request,
                           v1::Report* report) override;
  grpc::Status Doctor(grpc::ServerContext* context, const v1::DoctorRequest* request,
                      v1::Report* report) override;

 private:
  enum class Access { kRead, kChange };
  // Runs `body`, with the name in the caller's certificate, if the caller's role allows it.
  grpc::Status Guard(grpc::ServerContext* context, Access access,
                     const std::function<absl::Status(const std::string&)>& body) const;

  const Engine& engine_;
  bool check_roles_;
};

}  // namespace gpuform
