// Defines what "serves" means, for a change, `status`, the watch, a repair and the doctor alike:
// the unit runs, it is not restarting over and over, and it answers or listens. Whether it runs the
// stack that is live is another question, which the node's records answer: see stored::StaleRun.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "common/status.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

struct ServingStatus {
  enum class State {
    // It serves.
    kYes,
    // It runs, and does not listen yet or any more.
    kSilent,
    // It has failed, keeps restarting, or answers with an error.
    kDown,
    // Someone stopped it, or has never started it.
    kStopped,
    kUnknown,
  };

  State state = State::kUnknown;
  // For people.
  std::string why;
};

// The evidence of a `ready` request or a health check, or why it failed. Unset if none was sent.
using ServiceReply = std::optional<StatusOr<std::string>>;

// How long a service must stay up to count as started, where no request can tell that it has
// loaded.
std::chrono::seconds MinimumUptime();

// Goes only by what systemd says of the unit. `is_ready` is whether it has just answered or
// listens.
ServingStatus ServingByUnitState(const facts::Subject& subject, bool is_ready);
// Goes only by its reply, or else by the port that its command names. Unset if there is neither.
std::optional<ServingStatus> ServingByReadiness(const facts::Subject& subject,
                                                const ServiceReply& reply);
// Combines the two. A unit that systemd shows to be down or stopped is so, whatever has answered.
ServingStatus ServingStatusOf(const facts::Subject& subject, const ServiceReply& reply);

}  // namespace gpuform::agent
