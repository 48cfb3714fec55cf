#include "agent/resources/other_gpu_users.h"

#include "agent/host/machine.h"
#include "agent/host/systemd_reload.h"
#include "agent/inspect/processes.h"
#include "agent/resources/systemd_reload.h"
#include "agent/resources/units.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Whether the process has loaded files of an environment that the plan replaces.
bool LosesItsEnvironment(const NodePlan& plan, uint32_t pid) {
  const std::string maps = ReadFile(Format("/proc/{}/maps", pid)).value_or("");
  return Any(plan.state.environments, [&](const EnvironmentState& one) {
    const auto real = RealPath(one.spec.path());
    return real && !one.spec.as_found() && ReadLink(one.spec.path()) != one.tree.folder() &&
           StrContains(maps, " " + *real + "/");
  });
}

// A unit that leaves the playbook goes on running, so it is in the way of one that is new.
bool IsManaged(const NodePlan& plan, const std::string& unit) {
  const bool starts_new_unit = Any(plan.state.restarts, [&](const stored::Restart& one) {
    return !one.was_running() && TakesOverUnit(plan, one.service().unit());
  });
  return Any(plan.state.services, [&](const ServiceState& one) {
    return one.spec.unit() == unit && (one.stays || !starts_new_unit || plan.Interrupts(unit));
  });
}

}  // namespace

Status CheckOtherGpuUsers(const NodePlan& plan, const probe::Gpus& gpus) {
  const bool needs_free_gpus = Any(
      plan.state.restarts, [](auto& one) { return !one.service().ignore_other_gpu_processes(); });
  Strings others;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    for (const uint32_t pid : gpu.jobs()) {
      if (BelongsToProbe(pid)) continue;
      const std::string unit = UnitOfProcess(pid);
      if (IsManaged(plan, unit) || Contains(plan.intent().must_restart, unit)) continue;
      // If every restarted service has `other_gpu_processes: ignore`, no other process counts.
      const bool is_disturbed =
          needs_free_gpus || (plan.state.restarts.empty() && LosesItsEnvironment(plan, pid));
      if (!is_disturbed) continue;
      AddOnce(others, ProcessName(pid) + (unit.empty() ? "" : " of " + unit));
    }
  }
  if (ReloadsSystemd(plan)) RETURN_IF_ERROR(CheckReloadIsSafe());
  if (!plan.state.packages.installs.empty() || !plan.state.packages.removals.empty()) {
    if (const Status safe = CheckReloadCanBeMadeSafe(); !safe.ok())
      return Error(safe).In("packages' scripts may reload systemd");
  }
  if (others.empty() || plan.intent().IsRollback()) return OkStatus();
  return Refused("the GPUs are in use by {}, which the playbook does not manage", JoinSome(others))
      .Id(FindingId::kGpuBusy)
      .Fix(
          "It was left alone. Let it finish, or set `other_gpu_processes: ignore` on the service.");
}

}  // namespace gpuform::agent
