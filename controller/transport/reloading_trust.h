// A Trust for a process that runs for months, as `gpuform serve` does. It is loaded again from time
// to time, which renews this controller's certificate, and when another command has renewed or
// revoked something. Safe to use from many threads.
#pragma once

#include <chrono>

#include "controller/transport/trust.h"

namespace gpuform::controller {

class ReloadingTrust {
 public:
  ReloadingTrust(std::string state_folder, Trust::Say say)
      : folder_(std::move(state_folder)), say_(std::move(say)) {}

  // As Trust::Connect.
  StatusOr<std::unique_ptr<AgentClient>> Connect(const Host& host);

 private:
  StatusOr<std::shared_ptr<Trust>> Current();

  const std::string folder_;
  const Trust::Say say_;
  std::mutex mutex_;
  std::shared_ptr<Trust> trust_;
  std::chrono::steady_clock::time_point loaded_at_;
  // The text of the certificate and of the revocations when `trust_` was loaded.
  std::string files_;
};

}  // namespace gpuform::controller
