// Pings tell a dead agent from a slow one, but a node whose disk hangs still answers them.
#pragma once

#include <functional>

#include "common/status.h"

namespace grpc {
class ClientContext;
}  // namespace grpc

namespace gpuform::controller {

// Makes a call that can be given up without harm. It gets more time for each byte that it uploads.
Status WithDeadline(const std::function<Status(grpc::ClientContext&)>& call,
                    uint64_t uploaded_bytes = 0);

}  // namespace gpuform::controller
