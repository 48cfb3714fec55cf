// Stops and starts a service, waits until it is ready, and sends it requests. Whatever it quotes of
// the service's journal or answers has its secrets hidden.
#pragma once

#include <chrono>
#include <functional>

#include "agent/host/secrets.h"
#include "common/status.h"
#include "gpuform/internal/probe.pb.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

// Returns once the unit has stopped.
Status StopService(const std::string& unit);
// Queues the start and returns at once. AwaitService tells how it went.
Status StartService(const std::string& unit);

// Returns OK if the unit is ready, and takes at most the time that it is given. InvalidArgument
// means that it can never pass, so that waiting is pointless.
using ReadinessTest = std::function<Status(std::chrono::seconds, UnitSecrets&)>;

// Waits until the unit of `secrets` is active and `test` passes, for at most `ready`'s time-out or
// else 20 minutes. It fails as soon as the unit ends or restarts, and then quotes the journal's
// last lines.
Status AwaitService(UnitSecrets secrets, const v1::Service::Request& ready,
                    const ReadinessTest& test,
                    const std::function<void(const std::string&)>& progress);

// Sends one request. If the answer is the expected one, returns a sentence for a check's evidence.
// InvalidArgument if the request itself is faulty.
StatusOr<std::string> SendServiceRequest(const v1::Service::Request& request,
                                         std::chrono::seconds deadline, UnitSecrets& secrets);

// Sends the smoke request. It passes if the answer is right and the same run of the unit is still
// up a moment later.
probe::Result SendSmokeRequest(const v1::Service& service, UnitSecrets secrets);

}  // namespace gpuform::agent
