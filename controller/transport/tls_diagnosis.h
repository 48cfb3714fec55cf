// gRPC reports every TLS failure as a closed socket. This makes one handshake of its own, and
// sends no request, to find out what is wrong.
#pragma once

#include "common/certificate.h"
#include "common/file.h"
#include "controller/playbook/inventory.h"

namespace gpuform::controller {

// The reason that `host` cannot be used, with its fix. OK if none was found.
Status DiagnoseConnection(const Host& host, const Credentials& credentials);

// A TCP connection to the host's agent.
StatusOr<Fd> OpenTcpToAgent(const Host& host);
// What the server at the other end of `fd` shows, unchecked. Unset if it makes no handshake.
std::optional<Certificate> ShownCertificate(int fd);

}  // namespace gpuform::controller
