// Mutual TLS for a server, with a certificate that can be renewed while it runs.
#pragma once

#include <memory>

#include "common/certificate.h"

namespace grpc {
class ServerCredentials;
}

namespace gpuform::agent {

// Starts with `first`. Each new connection gets what is in its folder then, if that is valid. A
// call of a peer that is revoked or has expired ends at its headers. The result must outlive the
// server.
std::shared_ptr<grpc::ServerCredentials> RenewableTls(const Credentials& first);

}  // namespace gpuform::agent
