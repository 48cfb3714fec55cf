// `gpuform repair`.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "controller/cli/commands.h"
#include "controller/cli/repair_view.h"
#include "controller/cli/rollout_view.h"
#include "controller/operations/repair.h"

namespace gpuform::controller {

StatusOr<int> RunRepair(const Options& options, Console& console) {
  if (options.hosts.empty() && !options.local) {
    return Invalid("repair needs the host to repair").Fix("Name it, or add --local for this one.");
  }
  if (options.repair.dry_run) {
    ASSIGN_OR_RETURN(const std::vector<HostReport> plans, PlanRepair(options, console));
    console.Print(DiagnosesText(plans, /*with_changes=*/true, UsesColor(STDOUT_FILENO)),
                  RenderJson(plans));
    return ExitStatus(plans, View::kResult);
  }
  ASSIGN_OR_RETURN(const ChangeResult result, RepairHosts(options, console));
  return PrintChangeResult(result, console);
}

}  // namespace gpuform::controller
