// The commands. Each returns its exit status, or an error for the caller to print.
#pragma once

#include "controller/cli/console.h"
#include "controller/cli/options.h"

namespace gpuform::controller {

// Runs the command that the arguments name.
int RunCommandLine(int argc, char** argv);

StatusOr<int> Init(const Options& options, Console& console);
StatusOr<int> IssueCertificates(const Options& options, Console& console);
StatusOr<int> RevokeCertificates(const Options& options, Console& console);
StatusOr<int> Enroll(const Options& options, Console& console);
StatusOr<int> Unenroll(const Options& options, Console& console);

StatusOr<int> Validate(const Options& options, Console& console);
StatusOr<int> Lock(const Options& options, Console& console);
StatusOr<int> Plan(const Options& options, Console& console);
StatusOr<int> Apply(const Options& options, Console& console);
StatusOr<int> Match(const Options& options, Console& console);
StatusOr<int> Adopt(const Options& options, Console& console);
StatusOr<int> Bundle(const Options& options, Console& console);

StatusOr<int> ShowRollout(const Options& options, Console& console);
StatusOr<int> PauseRollout(const Options& options, Console& console);
StatusOr<int> ResumeRollout(const Options& options, Console& console);
StatusOr<int> AbortRollout(const Options& options, Console& console);
StatusOr<int> ShowHistory(const Options& options, Console& console);

StatusOr<int> ShowDrift(const Options& options, Console& console);
StatusOr<int> WatchDrift(const Options& options, Console& console);
StatusOr<int> AcceptDrift(const Options& options, Console& console);
StatusOr<int> HoldHosts(const Options& options, Console& console);

StatusOr<int> ShowStatus(const Options& options, Console& console);
StatusOr<int> Doctor(const Options& options, Console& console);
StatusOr<int> ShowGenerations(const Options& options, Console& console);
StatusOr<int> CollectGarbage(const Options& options, Console& console);
StatusOr<int> RollBack(const Options& options, Console& console);
StatusOr<int> Repair(const Options& options, Console& console);
StatusOr<int> Serve(const Options& options, Console& console);

}  // namespace gpuform::controller
