// Decides who may make a call. Safe to use from many threads.
#pragma once

#include <grpcpp/server_context.h>

#include <functional>
#include <string>

#include "common/status.h"

namespace gpuform {

enum class Access { kRead, kChange };

class Guard {
 public:
  // Without `check_roles` every call is allowed: whoever could start the process is trusted.
  explicit Guard(bool check_roles) : check_roles_(check_roles) {}

  // Runs `body`, with the name in the caller's certificate, if the caller's role allows it.
  grpc::Status Run(grpc::ServerContext* context, Access access,
                   const std::function<absl::Status(const std::string&)>& body) const;

 private:
  bool check_roles_;
};

}  // namespace gpuform
