// What a step's end, or the user's word, does to a schedule. Pure, like the scheduler.
#pragma once

#include <optional>

#include "common/status.h"
#include "controller/rollout/turns.h"

namespace gpuform::controller {

struct StepResult {
  enum Verdict {
    kDone,
    kFailed,
    // The node stopped answering, and what became of it is not known.
    kLost,
    kCancelled,
  };
  Verdict verdict = kDone;
  // Of a failure, in a line.
  std::string why;
  // The node now has the stack that the switch was for. It may have failed all the same.
  bool switched = false;
  // The switch was refused before anything live was touched.
  bool untouched = false;
  // The drain never ran, or someone else had drained the host. So it is not ours to return.
  bool not_drained = false;
  // Set if the step has shown whether it serves.
  std::optional<bool> down;
};

void EndStep(Schedule& schedule, int index, const StepResult& result, int64_t now);
// Moves a host that has been switched and returned on to its soak, or to its end.
void BackInService(const Schedule& schedule, Turn& turn, int64_t now);

// Forgets the steps of a controller that has gone. Each can be started again.
void Revive(Schedule& schedule);

// Switches that have begun run to their end, and their hosts are returned.
void Pause(Schedule& schedule, const std::string& reason, bool holds);
// Leaves a host as it is, and with it the rest of its replica. No step may be running.
void Skip(Turn& turn, const std::string& why, int64_t now);
// Skips the hosts that match `patterns`, and with `also_failed` those that have failed. Invalid if
// a pattern matches no host.
Status SkipHosts(Schedule& schedule, const Strings& patterns, bool also_failed,
                 const std::string& why, int64_t now);
// Goes on, and tries again whatever failed and was not skipped. No step may be running.
void Resume(Schedule& schedule, int64_t now);
void Abort(Schedule& schedule, bool roll_back, const std::string& reason, int64_t now);

}  // namespace gpuform::controller
