// Serves the dashboard and /metrics, on threads of its own, until it is destroyed. It is read-only.
#pragma once

#include <memory>

#include "common/status.h"
#include "controller/watch/fleet_source.h"

namespace gpuform::controller {

struct DashboardOptions {
  // Port 0 takes any free port. An address that is not loopback needs all three files.
  std::string listen = "127.0.0.1:7448";
  std::string certificate_file;
  std::string key_file;
  std::string token_file;
};

class Dashboard {
 public:
  // After success it is listening. `fleet` must outlive it.
  static StatusOr<std::unique_ptr<Dashboard>> Start(const DashboardOptions& options,
                                                    const FleetSource& fleet);
  virtual ~Dashboard() = default;

  // Such as http://127.0.0.1:7448/.
  virtual std::string Url() const = 0;
};

}  // namespace gpuform::controller
