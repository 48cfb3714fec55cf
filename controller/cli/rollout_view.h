// Rollouts and the history, as text and as JSON.
#pragma once

#include "controller/cli/console.h"
#include "controller/operations/rollout_control.h"

namespace gpuform::controller {

// These two return the exit status.
int PrintChangeResult(const ChangeResult& result, const Console& console);
int PrintPreview(const RolloutPreview& preview, const Console& console);

void PrintRolloutStatus(const RolloutStatus& status, const Console& console);
void PrintHistory(const std::vector<rollout::Entry>& entries, const Console& console);

// The `rollout` object that PrintRolloutStatus gives under --json.
std::string RolloutJsonText(const Rollout& rollout, bool live);

}  // namespace gpuform::controller
