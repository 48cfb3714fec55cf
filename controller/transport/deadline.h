// The deadline for an RPC that changes nothing. Keepalive pings are not enough: they tell a dead
// agent from a slow one, but a node whose disk hangs still answers them.
#pragma once

#include <functional>

#include "common/status.h"

namespace grpc {
class ClientContext;
}  // namespace grpc

namespace gpuform::controller {

// Makes `call`, which must be harmless to give up, with the deadline of $GPUFORM_ANSWER_TIMEOUT and
// more time for each byte that it uploads. Fails with Unavailable once that has passed.
Status WithDeadline(const std::function<Status(grpc::ClientContext&)>& call,
                    uint64_t uploaded_bytes = 0);

}  // namespace gpuform::controller
