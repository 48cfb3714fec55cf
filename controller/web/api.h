// The JSON that docs/dashboard.md describes.
#pragma once

#include <chrono>
#include <mutex>
#include <string>

#include "controller/watch/fleet_source.h"
#include "controller/web/http_server.h"

namespace gpuform::controller {

// Safe to use from many threads.
class Api {
 public:
  explicit Api(const FleetSource& fleet) : fleet_(fleet) {}

  WebResponse Answer(const WebRequest& request);

 private:
  WebResponse WholeFleet();

  const FleetSource& fleet_;
  std::mutex mutex_;
  // The last answer of WholeFleet, for the version that it was made from.
  WebResponse whole_;
  uint64_t version_ = 0;
  std::chrono::steady_clock::time_point fresh_until_;
};

WebResponse ErrorResponse(unsigned status, const std::string& message);

}  // namespace gpuform::controller
