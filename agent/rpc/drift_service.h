// The DriftWatch service of drift.proto. gRPC calls its methods from many threads.
#pragma once

#include "agent/drift/watcher.h"
#include "agent/rpc/guard.h"
#include "gpuform/v1/drift.grpc.pb.h"

namespace gpuform::agent {

class DriftService final : public v1::DriftWatch::Service {
 public:
  // `watcher` is the daemon's, and null in any other process. There each call to Watch starts a
  // watcher of its own. All three arguments must outlive the service.
  DriftService(const Layout& layout, const Guard& guard, const Watcher* watcher)
      : layout_(layout), guard_(guard), watcher_(watcher) {}

  grpc::Status Look(grpc::ServerContext* context, const v1::LookRequest* request,
                    v1::NodeState* state) override;
  grpc::Status Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                     grpc::ServerWriter<v1::WatchEvent>* writer) override;
  grpc::Status Hold(grpc::ServerContext* context, const v1::HoldRequest* request,
                    v1::NodeState* state) override;

 private:
  // Runs a full scan for this caller, and fills in `state`.
  Status ScanNow(const grpc::ServerContext& context, bool deep, v1::NodeState& state) const;
  // Writes each new state, and heartbeats in between, until the caller or the agent goes away.
  Status StreamStates(const grpc::ServerContext& context, const Watcher& watcher,
                      std::chrono::seconds heartbeat,
                      grpc::ServerWriter<v1::WatchEvent>& writer) const;

  const Layout& layout_;
  const Guard& guard_;
  const Watcher* watcher_;
};

}  // namespace gpuform::agent
