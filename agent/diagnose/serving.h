// The one meaning of "serves", for a change, `status`, the watch, a repair and the doctor: the unit
// runs and is not restarting over and over, and it answers or listens. Whether it runs the stack
// that is live is a matter of the node's records: see stored::StaleRun.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "common/status.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

struct ServingStatus {
  enum class State {
    kYes,
    // It runs, and does not listen yet or any more.
    kSilent,
    kDown,
    // Someone stopped it, or has never started it.
    kStopped,
    kUnknown,
  };

  State state = State::kUnknown;
  std::string why;
};

// The evidence of a `ready` request or a health check, or why it failed. Unset if none was sent.
using ServiceReply = std::optional<StatusOr<std::string>>;

// How long a service must stay up where no request can tell that it has loaded.
std::chrono::seconds WatchTime();

// By what systemd says of it. `is_ready` is whether it has just answered or listens.
ServingStatus JudgeRun(const facts::Subject& subject, bool is_ready);
// By its reply, or else by the port that it names. Unset if there is neither.
std::optional<ServingStatus> JudgeReadiness(const facts::Subject& subject,
                                            const ServiceReply& reply);
// By both.
ServingStatus JudgeServing(const facts::Subject& subject, const ServiceReply& reply);

}  // namespace gpuform::agent
