// Stops and starts a service, and tells a slow one from a dead one.
#pragma once

#include <chrono>
#include <functional>

#include "agent/host/secrets.h"
#include "common/status.h"
#include "gpuform/internal/probe.pb.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

// Returns once it has stopped.
Status StopService(const std::string& unit);
// Returns at once.
Status StartService(const std::string& unit);

// Says whether the unit is ready, within the time that it is given. InvalidArgument if it never
// can.
using ReadinessTest = std::function<Status(std::chrono::seconds, UnitSecrets&)>;

// Waits until the unit is active and `test` passes, for `ready`'s time-out or else 20 minutes.
// It fails as soon as the unit ends or restarts, and quotes the journal's last lines.
Status AwaitService(const std::string& unit, const v1::Service::Request& ready,
                    const ReadinessTest& test,
                    const std::function<void(const std::string&)>& progress);

// One request. Returns the evidence if the answer is as expected.
StatusOr<std::string> AskService(const v1::Service::Request& request, std::chrono::seconds deadline,
                                 UnitSecrets& secrets);

// The smoke request, after which the same run of the unit must still be up.
probe::Result SendSmokeRequest(const v1::Service& service);

}  // namespace gpuform::agent
