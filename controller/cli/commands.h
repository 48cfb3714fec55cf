// One function for each command. Each checks its arguments, calls controller/operations, and prints
// the result. It returns the exit status, or an error for the caller to print.
#pragma once

#include "controller/cli/console.h"
#include "controller/operations/options.h"

namespace gpuform::controller {

// Parses the arguments, runs the command that they name, and returns its exit status.
int RunCommandLine(int argc, char** argv);

// In setup_commands.cc and enroll_commands.cc.
StatusOr<int> RunInit(const Options& options, Console& console);
StatusOr<int> RunCertIssue(const Options& options, Console& console);
StatusOr<int> RunCertRevoke(const Options& options, Console& console);
StatusOr<int> RunEnroll(const Options& options, Console& console);
StatusOr<int> RunUnenroll(const Options& options, Console& console);

// In playbook_commands.cc.
StatusOr<int> RunValidate(const Options& options, Console& console);
StatusOr<int> RunLock(const Options& options, Console& console);
StatusOr<int> RunPlan(const Options& options, Console& console);
StatusOr<int> RunApply(const Options& options, Console& console);

// In host_commands.cc.
StatusOr<int> RunStatus(const Options& options, Console& console);
StatusOr<int> RunDoctor(const Options& options, Console& console);
StatusOr<int> RunGenerations(const Options& options, Console& console);
StatusOr<int> RunGc(const Options& options, Console& console);
StatusOr<int> RunRollback(const Options& options, Console& console);

// In rollout_commands.cc.
StatusOr<int> RunRolloutStatus(const Options& options, Console& console);
StatusOr<int> RunRolloutPause(const Options& options, Console& console);
StatusOr<int> RunRolloutResume(const Options& options, Console& console);
StatusOr<int> RunRolloutAbort(const Options& options, Console& console);
StatusOr<int> RunHistory(const Options& options, Console& console);

// In records_commands.cc.
StatusOr<int> RunRecordsShow(const Options& options, Console& console);
StatusOr<int> RunRecordsImport(const Options& options, Console& console);
StatusOr<int> RunRecordsKeep(const Options& options, Console& console);

// In drift_commands.cc and drift_watch_command.cc.
StatusOr<int> RunDrift(const Options& options, Console& console);
StatusOr<int> RunDriftWatch(const Options& options, Console& console);
StatusOr<int> RunDriftAccept(const Options& options, Console& console);
StatusOr<int> RunHold(const Options& options, Console& console);

// Each in a file of its own name.
StatusOr<int> RunAdopt(const Options& options, Console& console);
StatusOr<int> RunBundle(const Options& options, Console& console);
StatusOr<int> RunMatch(const Options& options, Console& console);
StatusOr<int> RunRepair(const Options& options, Console& console);
StatusOr<int> RunServe(const Options& options, Console& console);

}  // namespace gpuform::controller
