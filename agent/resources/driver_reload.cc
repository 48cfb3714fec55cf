#include "agent/resources/driver_reload.h"

#include "agent/driver/daemons.h"
#include "agent/driver/holders.h"
#include "agent/driver/kernels.h"
#include "agent/driver/modules.h"
#include "agent/driver/parameters.h"
#include "agent/host/systemd.h"
#include "agent/resources/services.h"
#include "common/findings.h"
#include "common/protocol.h"

namespace gpuform::agent {
namespace {

const ModuleParameters& ParametersOf(const v1::Stack& stack) {
  return (ManagesDriver(stack) ? stack.driver() : v1::Driver::default_instance()).parameters();
}

// A module that does not show a parameter is taken to have what the live stack gave it.
bool NeedsNewParameters(const NodePlan& plan) {
  const ModuleParameters& wanted = ParametersOf(plan.stack());
  const ModuleParameters& before = ParametersOf(plan.snapshot().live_stack);
  const auto has = [](const ModuleParameters& list, const v1::Driver::Parameter& one,
                      bool exactly) {
    return Any(list, [&](const v1::Driver::Parameter& other) {
      return other.module() == one.module() && other.name() == one.name() &&
             (!exactly || other.value() == one.value());
    });
  };
  return Any(before, [&](auto& one) { return !has(wanted, one, false); }) ||
         Any(wanted, [&](const v1::Driver::Parameter& one) {
           const auto running = RunningValueOf(plan.layout(), one);
           return running ? !IsSameParameterValue(*running, one.value()) : !has(before, one, true);
         });
}

// Completes "reload the driver ...". Empty if what runs can stay.
std::string WhyReload(const NodePlan& plan, const stored::DriverSwitch& change) {
  const stored::DriverSet& to = change.to();
  const std::string wanted = to.modules().empty() ? "" : to.version();
  if (change.was_loaded() != wanted) {
    if (wanted.empty()) return Format("unload driver {}", change.was_loaded());
    if (change.was_loaded().empty()) return Format("load driver {}", wanted);
    return Format("unload driver {}, and load {}", change.was_loaded(), wanted);
  }
  if (wanted.empty()) return "";
  if (to.proprietary() != change.from().proprietary())
    return Format("reload the driver, with the {} modules",
                  to.proprietary() ? "proprietary" : "open");
  return NeedsNewParameters(plan) ? "reload the driver, for its parameters" : "";
}

// Why stopping every process would not free the GPUs. Empty if it should.
std::string WhyOnlyRebootHelps(const Layout& layout, const stored::DriverSwitch& change) {
  if (change.must_reboot()) return "nouveau has the GPUs";
  for (const std::string& module : change.from().modules()) {
    if (!IsModuleInUse(layout, module)) continue;
    if (module == "nvidia_drm") return "the console or a display holds nvidia_drm";
    // A process may be what holds another's module, as it does gdrdrv.
    const bool may_be_process =
        Contains(kNvidiaModules, module) ||
        Any(FindDriverHolders(), [](auto& one) { return !IsDriverDaemon(one.unit); });
    if (!may_be_process) return Format("the module {} is in use, and holds the driver", module);
  }
  return "";
}

// Empty if the change may reboot the host.
std::string WhyRebootIsForbidden(const NodePlan& plan) {
  const bool by_playbook =
      plan.stack().driver().never_reboot() ||
      (plan.intent().IsRollback() && plan.snapshot().live_stack.driver().never_reboot());
  if (by_playbook) return "the playbook has `reboot: never`";
  if (!plan.intent().may_reboot) return "the node's policy does not have `driver: reboot`";
  if (!SystemdIsRunning()) return "the node was not booted by systemd";
  for (const v1::Service& service : plan.stack().services()) {
    if (service.never_restart() && !service.as_found() &&
        QueryUnitState(service.unit()).value_or(UnitState()).Runs())
      return Format("{} has `restart: never`", service.unit());
  }
  return "";
}

Status PlanReboot(NodePlan& plan, stored::DriverSwitch& change) {
  change.set_must_reboot(IsModuleLoaded(plan.layout(), kNouveau) && !change.to().modules().empty());
  const std::string needed = WhyOnlyRebootHelps(plan.layout(), change);
  const std::string forbidden = WhyRebootIsForbidden(plan);
  if (!forbidden.empty() && !needed.empty()) {
    return Refused("only a reboot can change the driver, since {}; but {}", needed, forbidden)
        .Id(FindingId::kRebootForbidden)
        .Fix("Allow the reboot, or free that module by hand first.");
  }
  if (!forbidden.empty()) return OkStatus();
  change.set_may_reboot(true);
  plan.state.driver.reboot = needed.empty() ? v1::Plan::POSSIBLE : v1::Plan::EXPECTED;
  const std::string in_case =
      Format("reboot only if the modules cannot be unloaded, {}or if an undo needs that",
             change.restores() ? "if the GPUs do not start, " : "");
  plan.AddChange(kDriverResource, needed.empty() ? in_case : "reboot the host, since " + needed);
  return OkStatus();
}

// Only a rollback goes ahead in spite of what a reload would lose.
Status RefuseOrWarn(NodePlan& plan, const Status& loss) {
  if (!plan.intent().IsRollback()) return loss;
  plan.summary.findings.push_back(
      FindingFromError(v1::Finding::WARNING, loss, FindingId::kDriverUnsupported));
  return OkStatus();
}

// A reload deletes the instances. The MIG manager makes them, in a job that ends when it has.
Status PlanMigInstances(NodePlan& plan, stored::DriverSwitch& change) {
  if (!Any(plan.snapshot().gpus.gpus(), [](auto& gpu) { return gpu.health().mig_mode(); }) ||
      Contains(change.from().running_units(), kMigManagerUnit))
    return OkStatus();
  if (IsUnitEnabled(kMigManagerUnit)) {
    change.mutable_from()->add_running_units(kMigManagerUnit);
    change.mutable_to()->add_running_units(kMigManagerUnit);
    return OkStatus();
  }
  return RefuseOrWarn(
      plan, Refused("the GPUs are in MIG mode, and nothing would make their instances again")
                .Id(FindingId::kDriverUnsupported)
                .Fix("Enable {} to make them, or turn MIG off for the change.", kMigManagerUnit));
}

// Some modules that use the driver are loaded from a file of their own, by insmod.
Status CheckOtherModulesCanReturn(NodePlan& plan, const stored::DriverSwitch& change) {
  for (const std::string& module : change.to().modules()) {
    if (Contains(kNvidiaModules, module) ||
        IsKnownToModprobe(plan.layout(), change.kernels(0), module))
      continue;
    RETURN_IF_ERROR(RefuseOrWarn(
        plan, Refused("the module {} uses the driver, and modprobe could not load it again", module)
                  .Id(FindingId::kDriverBusy)
                  .Fix("Unload it for the change, or install it with DKMS.")));
  }
  return OkStatus();
}

// A job that a scheduler, cron or sshd has started would not come back with its unit.
bool IsServiceOfItsOwn(const std::string& unit) {
  const bool starts_jobs =
      Any(Split("slurm* cron* atd.* ssh* docker.* containerd.* kubelet.* user@* pbs*", " "),
          [&](auto& pattern) { return GlobMatches(pattern, unit); });
  return !unit.empty() && !starts_jobs &&
         !QueryUnitState(unit).value_or(UnitState()).cannot_restart;
}

// A node without a playbook has no list of its services, so a repair takes those that it finds.
void AddOtherUnits(NodePlan& plan) {
  for (const RunningProcess& holder : FindDriverHolders()) {
    const std::string& unit = holder.unit;
    if (!IsDriverDaemon(unit) && IsServiceOfItsOwn(unit))
      AddOnce(plan.state.driver.other_units, unit);
  }
}

}  // namespace

Status PlanDriverReload(NodePlan& plan, stored::DriverSwitch& change) {
  const std::string reload = WhyReload(plan, change);
  if (reload.empty()) return OkStatus();
  change.set_reloads(true);
  RETURN_IF_ERROR(PlanMigInstances(plan, change));
  RETURN_IF_ERROR(CheckOtherModulesCanReturn(plan, change));
  const auto& daemons = change.from().running_units();
  plan.AddChange(kDriverResource,
                 reload + (daemons.empty() ? "" : Format(", restarting {}", Join(daemons))));
  if (plan.stack().from_repair()) AddOtherUnits(plan);
  return PlanReboot(plan, change);
}

Status CheckDriverHolders(const NodePlan& plan) {
  if (!plan.state.driver.Reloads()) return OkStatus();
  Strings others;
  for (RunningProcess holder : FindDriverHolders()) {
    holder.unit = UnitOfJob(plan.state.services, holder.pid);
    if (!IsDriverDaemon(holder.unit) && !plan.Restarts(holder.unit))
      others.push_back(DescribeHolder(holder));
  }
  if (others.empty()) return OkStatus();
  return Refused(
             "the driver must be unloaded, and is in use by {}, which this change does not stop",
             JoinSome(others))
      .Id(FindingId::kDriverBusy)
      .Fix(
          "It was left alone. Let it finish or stop it. A unit that is in `services`, without "
          "`restart: never`, is stopped and started by the change.");
}

}  // namespace gpuform::agent
