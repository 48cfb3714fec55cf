// Who may read the dashboard.
#pragma once

#include <string>

#include "controller/web/dashboard.h"
#include "controller/web/http_server.h"
#include "controller/web/listener.h"

namespace gpuform::controller {

// Immutable; safe to share between threads.
class WebAccess {
 public:
  // Refuses an address that other machines can reach, unless it has both TLS and a token.
  static StatusOr<WebAccess> Load(const DashboardOptions& options, const ListenAddress& address);

  const TlsIdentity& identity() const { return identity_; }
  // With no token, only a Host header that names loopback is accepted. Otherwise any web page could
  // read the fleet, by pointing a name of its own at 127.0.0.1 (DNS rebinding).
  bool AcceptsHost(const std::string& host_header) const;
  // True for any header if there is no token. The comparison takes constant time.
  bool AcceptsAuthorization(const std::string& header) const;

 private:
  TlsIdentity identity_;
  // Empty if no token is needed.
  std::string token_sha256_;
};

}  // namespace gpuform::controller
