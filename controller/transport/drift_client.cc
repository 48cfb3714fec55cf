#include "controller/transport/drift_client.h"

#include <grpcpp/channel.h>

#include "controller/transport/deadline.h"
#include "gpuform/v1/drift.grpc.pb.h"

namespace gpuform::controller {

using Stub = v1::DriftWatch::Stub;

template <typename Method, typename Request>
StatusOr<v1::NodeState> DriftClient::Call(Method method, const Request& request) {
  v1::NodeState state;
  Stub stub(agent_.channel_);
  RETURN_IF_ERROR(WithDeadline([&](grpc::ClientContext& context) {
    return agent_.FromGrpc((stub.*method)(&context, request, &state), context);
  }));
  return state;
}

StatusOr<v1::NodeState> DriftClient::Scan(bool deep) {
  v1::LookRequest request;
  request.set_deep(deep);
  return Call(&Stub::Look, request);
}

StatusOr<v1::NodeState> DriftClient::Hold(const v1::HoldRequest& request) {
  return Call(&Stub::Hold, request);
}

}  // namespace gpuform::controller
