#include "agent/resources/other_gpu_users.h"

#include "agent/host/machine.h"
#include "agent/host/systemd_reload.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/driver_reload.h"
#include "agent/resources/services.h"
#include "agent/resources/systemd_reload.h"
#include "agent/resources/units.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

bool IsReplacedEnvironment(const EnvironmentState& one) {
  return !one.spec.as_found() && Exists(one.spec.path()) &&
         ReadLink(one.spec.path()) != one.tree.folder();
}

// Whether the process has loaded files of an environment that the plan replaces.
bool LosesItsEnvironment(const NodePlan& plan, uint32_t pid) {
  const std::string maps = ReadFile(Format("/proc/{}/maps", pid)).value_or("");
  return Any(plan.state.environments, [&](const EnvironmentState& one) {
    const auto real = RealPath(one.spec.path());
    return real && IsReplacedEnvironment(one) && StrContains(maps, " " + *real + "/");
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

bool NeedsFreeGpus(const NodePlan& plan) {
  // If every restarted service has `other_gpu_processes: ignore`, no other process counts.
  return Any(plan.state.restarts,
             [](auto& one) { return !one.service().ignore_other_gpu_processes(); });
}

// The jobs that the plan would disturb, by name.
Strings DisturbedJobs(const NodePlan& plan, const probe::Gpus& gpus) {
  Strings others;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    for (const uint32_t pid : gpu.jobs()) {
      if (BelongsToProbe(pid)) continue;
      const std::string unit = UnitOfJob(plan.state.services, pid);
      if (IsManaged(plan, unit) || Contains(plan.intent().must_restart, unit)) continue;
      if (NeedsFreeGpus(plan) || LosesItsEnvironment(plan, pid))
        AddOnce(others, ProcessName(pid) + (unit.empty() ? "" : " of " + unit));
    }
  }
  return others;
}

// Why it is not known what uses the GPUs, or "".
std::string WhyJobsAreUnknown(const probe::Gpus& gpus) {
  // With no driver, or before it has its device files, nothing can use a GPU.
  if (gpus.driver().empty() || gpus.nvml_not_asked() ||
      gpus.nvml_reason() == v1::Check::NO_DEVICE_FILE)
    return "";
  if (!gpus.nvml_error().empty()) return gpus.nvml_error();
  for (const probe::Gpus::Gpu& gpu : gpus.lost()) {
    // A container is denied the GPUs that are not its own. Nothing runs on one that is gone.
    const bool may_have_jobs =
        gpus.in_container() ? gpu.trouble_reason() == v1::Check::NO_ANSWER
                            : gpu.is_started() && gpu.trouble_reason() != v1::Check::GPU_LOST;
    if (may_have_jobs) return Format("{}: {}", gpu.name(), gpu.trouble());
  }
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    if (gpu.lists_processes()) continue;
    return Format("NVML does not list the processes of {}{}{}", gpu.bus_id(),
                  gpus.unanswered().empty() ? "" : ": ", Join(gpus.unanswered()));
  }
  return "";
}

Status CheckGpusAreFree(const NodePlan& plan, bool is_last_look) {
  const bool replaces_environment =
      plan.state.restarts.empty() && Any(plan.state.environments, IsReplacedEnvironment);
  if (plan.intent().IsRollback() || (!NeedsFreeGpus(plan) && !replaces_environment))
    return OkStatus();
  const bool some_run =
      Any(plan.snapshot().gpus.gpus(), [](auto& gpu) { return gpu.is_started(); });
  const probe::Gpus gpus = FindGpus(plan.layout(), {.may_start = is_last_look || some_run});
  if (const Strings jobs = DisturbedJobs(plan, gpus); !jobs.empty()) {
    return Refused("the GPUs are in use by {}, which the playbook does not manage", JoinSome(jobs))
        .Id(FindingId::kGpuBusy)
        .Fix(
            "It was left alone. Let it finish, or set `other_gpu_processes: ignore` "
            "on the service.");
  }
  // The gate refuses to stop a service under a driver that does not fit, and names that fault.
  const bool is_left_to_gate = gpus.nvml_reason() == v1::Check::DRIVER_VERSIONS_DIFFER;
  const std::string why = WhyJobsAreUnknown(gpus);
  if (why.empty() || !NeedsFreeGpus(plan) || is_left_to_gate) return OkStatus();
  return Refused("cannot tell whether other jobs use the GPUs: {}", why)
      .Id(FindingId::kGpuBusy)
      .Fix(
          "See what `nvidia-smi` says. If no other job matters, set `other_gpu_processes: ignore` "
          "on the service.");
}

}  // namespace

Status CheckOtherGpuUsers(const NodePlan& plan, bool is_last_look) {
  RETURN_IF_ERROR(CheckPlannedReload(plan));
  if (!plan.state.packages.installs.empty() || !plan.state.packages.removals.empty()) {
    if (const Status safe = CheckReloadCanBeMadeSafe(); !safe.ok())
      return Error(safe).In("packages' scripts may reload systemd");
  }
  if (plan.state.driver.IsReplaced() && !plan.state.driver.Reloads()) {
    if (const Status safe = CheckReloadCanBeMadeSafe(); !safe.ok())
      return Error(safe).In("a new driver's units make systemd reload");
  }
  // That test is the stricter one, and needs no NVML.
  if (plan.state.driver.Reloads()) return CheckDriverHolders(plan);
  return CheckGpusAreFree(plan, is_last_look);
}

}  // namespace gpuform::agent
