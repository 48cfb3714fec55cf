// The gRPC face of the drift watch.
#pragma once

#include "agent/drift/watcher.h"
#include "agent/rpc/guard.h"
#include "gpuform/v1/drift.grpc.pb.h"

namespace gpuform::agent {

class DriftService final : public v1::DriftWatch::Service {
 public:
  // `watcher` is the daemon's. Where it is null, each call to Watch runs one of its own.
  DriftService(const Layout& layout, const Guard& guard, const Watcher* watcher)
      : layout_(layout), guard_(guard), watcher_(watcher) {}

  grpc::Status Look(grpc::ServerContext* context, const v1::LookRequest* request,
                    v1::NodeState* state) override;
  grpc::Status Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                     grpc::ServerWriter<v1::WatchEvent>* writer) override;
  grpc::Status Hold(grpc::ServerContext* context, const v1::HoldRequest* request,
                    v1::NodeState* state) override;

 private:
  Status Examine(const grpc::ServerContext& context, bool deep, v1::NodeState& state) const;
  Status Stream(const grpc::ServerContext& context, const Watcher& watcher,
                std::chrono::seconds heartbeat, grpc::ServerWriter<v1::WatchEvent>& writer) const;

  const Layout& layout_;
  const Guard& guard_;
  const Watcher* watcher_;
};

}  // namespace gpuform::agent
