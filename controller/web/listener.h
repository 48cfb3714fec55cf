// The address and the socket on which the dashboard listens.
#pragma once

#include <string>

#include "common/file.h"

namespace gpuform::controller {

struct ListenAddress {
  // Takes 127.0.0.1:7448, [::1]:7448 or localhost:7448. No other name is resolved, since the
  // address decides who may connect.
  static StatusOr<ListenAddress> Parse(const std::string& text);
  // The address and port as a URL writes them.
  std::string Text() const;

  std::string ip;
  int port = 0;
};

// Whether `host`, which has no port or brackets, is localhost or a loopback address.
bool IsLoopback(const std::string& host);

// Returns a listening socket. After success, `address` has the actual port, even if it had 0.
StatusOr<Fd> Listen(ListenAddress& address);

}  // namespace gpuform::controller
