// The commands that show and steer a stored rollout, and the one that shows the history.
#include "controller/cli/commands.h"
#include "controller/cli/rollout_view.h"
#include "controller/rollout/results.h"
#include "controller/rollout/summary.h"

namespace gpuform::controller {

StatusOr<int> RunRolloutStatus(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const RolloutStatus status, ReadRolloutStatus(options));
  PrintRolloutStatus(status, console);
  return 0;
}

StatusOr<int> RunRolloutPause(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const RolloutStatus status, PauseRollout(options, console));
  PrintRolloutStatus(status, console);
  return 0;
}

StatusOr<int> RunRolloutResume(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Rollout rollout, ResumeRollout(options, console));
  return PrintChangeResult({FinalReportsOf(rollout), rollout}, console);
}

StatusOr<int> RunRolloutAbort(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Rollout rollout, AbortRollout(options, console));
  // The hosts' reports say that the change failed, but the exit status is that of the abort.
  PrintChangeResult({FinalReportsOf(rollout), rollout}, console);
  return AbortIsComplete(rollout) ? 0 : 1;
}

StatusOr<int> RunHistory(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const auto entries, ReadHistory(options));
  PrintHistory(entries, console);
  return 0;
}

}  // namespace gpuform::controller
