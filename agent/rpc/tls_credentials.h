// Mutual TLS for the daemon, with a certificate that can be renewed while it runs.
#pragma once

#include <memory>

#include "common/certificate.h"

namespace grpc {
class ServerCredentials;
}

namespace gpuform::agent {

// Presents `initial` until its folder holds another valid certificate, which each new connection
// then gets. A call from a revoked or expired peer is refused at its headers, before any of its
// messages is parsed. The result must outlive the server.
std::shared_ptr<grpc::ServerCredentials> MakeRenewableTls(const Credentials& initial);

}  // namespace gpuform::agent
