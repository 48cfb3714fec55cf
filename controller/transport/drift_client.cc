#include "controller/transport/drift_client.h"

#include <grpcpp/channel.h>

#include "controller/transport/deadline.h"
#include "gpuform/v1/drift.grpc.pb.h"

namespace gpuform::controller {

using Stub = v1::DriftWatch::Stub;

template <typename Call, typename Request>
StatusOr<v1::NodeState> DriftClient::Ask(Call call, const Request& request) {
  v1::NodeState state;
  Stub stub(agent_.channel_);
  const Status result = WithDeadline([&](grpc::ClientContext& context) {
    return agent_.FromGrpc((stub.*call)(&context, request, &state));
  });
  if (result.ok()) return state;
  return agent_.OrTooOld(result, "does not watch for drift").status();
}

StatusOr<v1::NodeState> DriftClient::Look(bool deep) {
  v1::LookRequest request;
  request.set_deep(deep);
  return Ask(&Stub::Look, request);
}

StatusOr<v1::NodeState> DriftClient::Hold(const v1::HoldRequest& request) {
  return Ask(&Stub::Hold, request);
}

}  // namespace gpuform::controller
