// Serves the dashboard and /metrics until it is destroyed. It changes nothing.
#pragma once

#include <memory>

#include "common/status.h"
#include "controller/watch/fleet_source.h"

namespace gpuform::controller {

struct DashboardOptions {
  // Port 0 takes any that is free. An address that is not loopback needs the other three.
  std::string listen = "127.0.0.1:7448";
  std::string certificate_file;
  std::string key_file;
  std::string token_file;
};

class Dashboard {
 public:
  // `fleet` must outlive it.
  static StatusOr<std::unique_ptr<Dashboard>> Start(const DashboardOptions& options,
                                                    const FleetSource& fleet);
  virtual ~Dashboard() = default;

  // Such as http://127.0.0.1:7448/.
  virtual std::string Url() const = 0;
};

}  // namespace gpuform::controller
