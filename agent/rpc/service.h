// The Agent service of agent.proto. Each method checks the caller's role, and hands the request to
// the engine. gRPC calls the methods from many threads.
#pragma once

#include "agent/engine/engine.h"
#include "agent/rpc/guard.h"
#include "gpuform/v1/agent.grpc.pb.h"

namespace gpuform::agent {

class AgentService final : public v1::Agent::Service {
 public:
  // Both must outlive the service.
  AgentService(const Engine& engine, const Guard& guard) : engine_(engine), guard_(guard) {}

  grpc::Status Hello(grpc::ServerContext* context, const v1::HelloRequest* request,
                     v1::HelloResponse* response) override;
  grpc::Status Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                    v1::Report* report) override;
  grpc::Status PutBlob(grpc::ServerContext* context, grpc::ServerReader<v1::BlobChunk>* reader,
                       v1::PutBlobResponse* response) override;
  grpc::Status FetchBlob(grpc::ServerContext* context, const v1::FetchBlobRequest* request,
                         grpc::ServerWriter<v1::FetchBlobEvent>* writer) override;
  grpc::Status Apply(grpc::ServerContext* context, const v1::ApplyRequest* request,
                     grpc::ServerWriter<v1::ApplyEvent>* writer) override;
  grpc::Status Recover(grpc::ServerContext* context, const v1::RecoverRequest* request,
                       v1::Report* report) override;
  grpc::Status Status(grpc::ServerContext* context, const v1::StatusRequest* request,
                      v1::Report* report) override;
  grpc::Status WatchServing(grpc::ServerContext* context, const v1::WatchServingRequest* request,
                            grpc::ServerWriter<v1::ServingEvent>* writer) override;
  grpc::Status Attach(grpc::ServerContext* context, const v1::AttachRequest* request,
                      grpc::ServerWriter<v1::ApplyEvent>* writer) override;
  grpc::Status Generations(grpc::ServerContext* context, const v1::GenerationsRequest* request,
                           v1::Report* report) override;
  grpc::Status Doctor(grpc::ServerContext* context, const v1::DoctorRequest* request,
                      v1::Report* report) override;
  grpc::Status Stage(grpc::ServerContext* context, const v1::ApplyRequest* request,
                     grpc::ServerWriter<v1::ApplyEvent>* writer) override;
  grpc::Status Reserve(grpc::ServerContext* context, const v1::ReserveRequest* request,
                       grpc::ServerWriter<v1::Report>* writer) override;
  grpc::Status Describe(grpc::ServerContext* context, const v1::DescribeRequest* request,
                        v1::Report* report) override;
  grpc::Status Prescribe(grpc::ServerContext* context, const v1::PrescribeRequest* request,
                         v1::Report* report) override;

 private:
  const Engine& engine_;
  const Guard& guard_;
};

}  // namespace gpuform::agent
