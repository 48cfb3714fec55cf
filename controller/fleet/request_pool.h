// Plan requests, of which equal ones are kept once. One lists every file of its archives, so a copy
// for each host would be most of a large fleet's memory. Safe to use from many threads.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "gpuform/v1/agent.pb.h"

namespace gpuform::controller {

struct PooledRequest {
  v1::PlanRequest message;
  // The same for equal messages.
  std::string sha256;
};

class RequestPool {
 public:
  std::shared_ptr<const PooledRequest> Add(v1::PlanRequest request);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const PooledRequest>> by_hash_;
};

}  // namespace gpuform::controller
