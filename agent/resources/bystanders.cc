// Who stands in the way of a change, without being a part of it.
#include "agent/host/machine.h"
#include "agent/host/systemd_reload.h"
#include "agent/inspect/processes.h"
#include "agent/resources/services.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Whether the process has loaded files of an environment that the draft replaces.
bool LosesItsEnvironment(const Draft& draft, uint32_t pid) {
  const std::string maps = ReadFile(Format("/proc/{}/maps", pid)).value_or("");
  return Any(draft.environments, [&](const EnvironmentDraft& one) {
    const auto real = RealPath(one.spec.path());
    return real && !one.spec.as_found() && ReadLink(one.spec.path()) != one.tree.folder() &&
           StrContains(maps, " " + *real + "/");
  });
}

}  // namespace

Status CheckBystanders(const Draft& draft, const probe::Gpus& gpus) {
  const bool minds =
      Any(draft.restarts, [](auto& one) { return !one.service().ignore_other_gpu_processes(); });
  Strings others;
  for (const probe::Gpus::Gpu& gpu : gpus.gpus()) {
    for (const uint32_t pid : gpu.processes()) {
      const std::string unit = UnitOfProcess(pid);
      if (Any(draft.services, [&](auto& one) { return one.spec.unit() == unit; }) ||
          Contains(draft.must_restart, unit)) {
        continue;
      }
      if (!minds && (!draft.restarts.empty() || !LosesItsEnvironment(draft, pid))) continue;
      AddOnce(others, ProcessName(pid) + (unit.empty() ? "" : " of " + unit));
    }
  }
  if (draft.reloads_systemd) RETURN_IF_ERROR(CheckReloadIsSafe());
  if (others.empty() || draft.purpose == Draft::Purpose::kRollBack) return OkStatus();
  return Refused("the GPUs are in use by {}, which the playbook does not manage", JoinSome(others))
      .Id("gpu.busy")
      .Fix(
          "It was left alone. Let it finish, or set `other_gpu_processes: ignore` on the service.");
}

}  // namespace gpuform::agent
