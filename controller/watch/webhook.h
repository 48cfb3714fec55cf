// A URL that takes JSON by POST. All of it but the server's name may be a secret, so no message
// shows more than that. Immutable; safe to share between threads.
#pragma once

#include <chrono>
#include <string>

#include "common/status.h"

namespace gpuform::controller {

class Webhook {
 public:
  struct Answer {
    // InvalidArgument if the server will never take this body, and Unavailable if it is worth
    // another try.
    Status status;
    // The pause that the server asks for.
    std::chrono::seconds retry_after{0};
  };

  // Invalid unless `url` is one HTTP or HTTPS URL. That error names `origin`, the file or variable
  // that the URL came from.
  static StatusOr<Webhook> At(const std::string& url, const std::string& origin);

  const std::string& server() const { return server_; }
  // Tells webhooks apart. It has only 24 bits, so that the URL cannot be worked out from it.
  std::string Fingerprint() const;
  // One attempt, of at most 10 seconds.
  Answer Post(const std::string& body) const;

 private:
  Webhook(std::string url, std::string server) : url_(std::move(url)), server_(std::move(server)) {}

  std::string url_;
  std::string server_;
};

}  // namespace gpuform::controller
