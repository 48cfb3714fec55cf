// Rollouts and history, as text and as JSON.
#pragma once

#include <optional>

#include "controller/cli/console.h"
#include "controller/rollout/rollout.h"

namespace gpuform::controller {

struct Outcome {
  std::vector<HostReport> reports;
  // Unset if there was nothing to roll out.
  std::optional<Rollout> rollout;
};

// These two return the exit status.
int PrintOutcome(const Outcome& outcome, const Console& console);
int PrintPlan(const std::vector<HostReport>& reports, const Schedule& schedule,
              const std::string& warnings, const Console& console);

// `rollout` may be null. `others` are the numbers of the other open ones.
void PrintRollout(const Rollout* rollout, bool live, const std::vector<uint32_t>& others,
                  const Console& console);
// The `rollout` that PrintRollout gives under --json.
std::string RolloutJsonText(const Rollout& rollout, bool live);
void PrintHistory(const std::vector<rollout::Entry>& entries, const Console& console);

}  // namespace gpuform::controller
