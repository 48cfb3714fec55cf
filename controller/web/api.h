// The dashboard's JSON API, below /api/v1/. docs/monitoring.md describes it.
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

  // Answers a GET that has passed the access checks. An unknown path gets a 404.
  WebResponse Answer(const WebRequest& request);

 private:
  WebResponse FleetResponse();

  const FleetSource& fleet_;
  std::mutex mutex_;
  // The last answer of FleetResponse, and the fleet's version that it was made from. It is reused
  // for a while even if the version has grown.
  WebResponse cached_fleet_;
  uint64_t cached_version_ = 0;
  std::chrono::steady_clock::time_point reuse_until_;
};

// A response with that HTTP status, and `message` as the `error` of a JSON body.
WebResponse ErrorResponse(unsigned status, const std::string& message);

}  // namespace gpuform::controller
