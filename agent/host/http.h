// Sends one HTTP request to this node's own loopback, to ask a service whether it works. It uses no
// proxy and follows no redirect.
#pragma once

#include <chrono>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

struct HttpRequest {
  std::string method = "GET";
  std::string url;
  // Each as "Name: value".
  Strings headers;
  std::string body;
  std::chrono::seconds deadline{30};
  // If set, the Unix socket that it goes to in place of the URL's port.
  std::string socket;
};

struct HttpResponse {
  uint32_t status = 0;
  // Cut off after about a mebibyte.
  std::string body;
};

// InvalidArgument for a URL that is not http:// on loopback. Unavailable if nothing listens or the
// server hangs up; DeadlineExceeded if it stays silent.
StatusOr<HttpResponse> SendHttpRequest(const HttpRequest& request);

}  // namespace gpuform::agent
