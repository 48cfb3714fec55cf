#include "agent/resources/driver_steps.h"

#include "agent/driver/bring_up.h"
#include "agent/driver/daemons.h"
#include "agent/driver/holders.h"
#include "agent/driver/install.h"
#include "agent/driver/kernels.h"
#include "agent/driver/load_guard.h"
#include "agent/driver/modules.h"
#include "agent/host/boot.h"
#include "agent/host/log.h"
#include "agent/host/systemd.h"
#include "agent/host/systemd_reload.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/kernel_log.h"
#include "agent/resources/driver_sets.h"
#include "agent/resources/driver_settings.h"
#include "agent/resources/driver_staging.h"

namespace gpuform::agent {
namespace {

using stored::DriverSet;
using stored::DriverSwitch;

Status RebootNeededFor(const std::string& why) {
  return Refused("{}", why).Id(FindingId::kRebootNeeded);
}

// A module that no process holds is left for a reboot, if the plan allows one.
Status UnloadOldDriver(const StepContext& context, const DriverSwitch& change) {
  RETURN_IF_ERROR(GuardAgainstLoads(context.layout));
  RETURN_IF_ERROR(StopDriverDaemons());
  if (change.must_reboot() || change.was_loaded().empty()) return OkStatus();
  context.progress("unloading driver " + change.was_loaded());
  const Status unloaded = UnloadDriverModules(context.layout);
  if (unloaded.ok()) return unloaded;
  Strings holders;
  for (const RunningProcess& holder : FindDriverHolders())
    holders.push_back(DescribeHolder(holder));
  if (!holders.empty()) {
    return Refused("the driver cannot be unloaded, since it is in use by {}", JoinSome(holders))
        .Id(FindingId::kDriverBusy)
        .Fix("It was left alone. Let it finish or stop it, and run the command again.");
  }
  if (change.may_reboot()) return OkStatus();
  return Error(unloaded).Fix("No process holds it, so it takes a reboot, which was not allowed.");
}

Status InstallNewDriver(const StepContext& context, const DriverSwitch& change) {
  if (change.reloads()) RETURN_IF_ERROR(UnloadOldDriver(context, change));
  if (change.installs()) {
    context.progress(change.to().version().empty() ? "removing the driver"
                                                   : "installing driver " + change.to().version());
  }
  return InstallDriverSet(context.layout, change);
}

// Whether the modules that run are those of the change, and not those from before it.
bool RunsNewDriver(const Layout& layout, const DriverSwitch& change) {
  if (!change.reloads() || !IsModuleLoaded(layout, "nvidia")) return false;
  const std::string loaded = LoadedDriver(layout);
  return IsDriverOnTrial(layout) ||
         (loaded != change.was_loaded() && loaded != change.from().version());
}

// Modules that cannot be unloaded are left for the load step, which may reboot.
Status RestoreOldDriver(const StepContext& context, const DriverSwitch& change) {
  const Layout& layout = context.layout;
  const bool runs_new = RunsNewDriver(layout, change);
  if (runs_new || (change.reloads() && !IsModuleLoaded(layout, "nvidia"))) {
    RETURN_IF_ERROR(GuardAgainstLoads(layout));
    StopDriverDaemons().IgnoreError();
    if (UnloadDriverModules(layout).ok()) EndDriverTrial(layout);
  } else if (change.installs()) {
    const auto& ran = change.from().running_units();
    StopDriverDaemons({ran.begin(), ran.end()}).IgnoreError();
  }
  return RestoreDriverSet(layout, change);
}

// Has systemd see the units that were installed.
Status RefreshDaemons(const DriverSwitch& change, const DriverSet& set) {
  if (change.installs() && SystemdIsRunning()) RETURN_IF_ERROR(ReloadSystemdKeepingGpus());
  return EnableDriverDaemons(set);
}

// A boot loads the modules of the initramfs, with its own copy of their settings.
Status RefreshInitramfsFor(const Layout& layout, const DriverSwitch& change, const DriverSet& set) {
  if (!change.installs() && !change.changes_settings()) return OkStatus();
  for (const std::string& kernel : change.kernels()) {
    RETURN_IF_ERROR(RefreshInitramfs(layout, kernel, [&](const GpuModulesInInitramfs& held) {
      if (held.nvidia.empty()) return held.has_nouveau && change.changes_settings();
      return held.nvidia != set.version() || change.changes_settings();
    }));
  }
  return OkStatus();
}

// modprobe and NVML have only an error's number. The reason is in the kernel's log.
Status WithKernelsReason(const Status& failure, uint64_t logged_before) {
  constexpr ptrdiff_t kQuoted = 4;
  Strings messages = ReadDriverMessages(logged_before);
  if (messages.empty()) return failure;
  messages.erase(messages.begin(), messages.end() - std::min(kQuoted, std::ssize(messages)));
  return Failed("{}\nThe kernel says:\n{}", MessageOf(failure), Join(messages, "\n"))
      .Id(FindingId::kDriverStart)
      .Fix("{}", FixOf(failure));
}

// Starts what CUDA needs, and proves that it works.
Status StartDriver(const Layout& layout, const DriverSwitch& change, const DriverSet& set,
                   const google::protobuf::RepeatedPtrField<std::string>& gpus) {
  const uint64_t logged = ReadKernelLog().last_sequence();
  Status started = BringUpDriver(layout, set);
  if (started.ok() && change.reloads() && !set.modules().empty())
    started = ProveGpus(layout, {gpus.begin(), gpus.end()});
  return started.ok() ? started : WithKernelsReason(started, logged);
}

// Loads the further modules and sets persistence mode, neither of which a reboot would help with.
// `other` is the set that ran before this one.
Status CompleteDriver(const Layout& layout, const DriverSet& set, const DriverSet& other) {
  Status completed;
  for (const std::string& module : set.modules()) completed.Update(LoadModules(layout, {module}));
  if (!set.modules().empty() && (set.persistence_mode() || other.persistence_mode()))
    completed.Update(SetPersistenceMode(layout, set.persistence_mode()));
  return completed;
}

Status CheckParametersTookEffect(const Layout& layout, const DriverSwitch& change) {
  const Strings wrong = DescribeWrongParameters(layout, change.parameters());
  if (wrong.empty()) return OkStatus();
  return Failed("the driver has not taken its parameters: {}", JoinSome(wrong))
      .Id(FindingId::kDriverParameter)
      .Fix("Look for another value on the kernel's command line, and in `modprobe --showconfig`.");
}

// Readies the system for the new modules, and lets them load unless that takes a reboot.
Status PrepareLoad(const Layout& layout, const DriverSwitch& change) {
  // After a reboot the trial has begun already.
  if (change.reloads() && IsDriverOnTrial(layout)) return OkStatus();
  RETURN_IF_ERROR(RefreshInitramfsFor(layout, change, change.to()));
  RETURN_IF_ERROR(RefreshDaemons(change, change.to()));
  if (!change.reloads()) return OkStatus();
  if (change.must_reboot()) return RebootNeededFor("nouveau has the GPUs");
  if (IsModuleLoaded(layout, "nvidia")) return RebootNeededFor("the old driver cannot be unloaded");
  return BeginDriverTrial(layout);
}

Status LoadNewDriver(const StepContext& context, const DriverSwitch& change) {
  const Layout& layout = context.layout;
  RETURN_IF_ERROR(PrepareLoad(layout, change));
  if (change.to().modules().empty()) return OkStatus();
  if (change.reloads())
    context.progress(Format("loading driver {}, and testing the GPUs", change.to().version()));
  const Status started = StartDriver(layout, change, change.to(), change.gpus());
  // A GPU whose firmware has failed to start stays so until it is reset.
  if (!started.ok() && change.restores() && change.may_reboot() && context.may_reboot)
    return RebootNeededFor(MessageOf(started));
  RETURN_IF_ERROR(started);
  // A return to a driver that the node has had must not fail for less than its GPUs.
  if (const Status completed = CompleteDriver(layout, change.to(), change.from());
      !completed.ok()) {
    if (!change.restores()) return completed;
    context.progress(MessageOf(completed));
  }
  if (change.reloads()) RETURN_IF_ERROR(CheckParametersTookEffect(layout, change));
  return change.reloads() || change.installs() ? GenerateCdiSpecs(layout, change) : OkStatus();
}

Status StartOldDriver(const StepContext& context, const DriverSwitch& change) {
  const Layout& layout = context.layout;
  Status started = Failed("driver {} cannot be unloaded", LoadedDriver(layout));
  if (!RunsNewDriver(layout, change)) {
    started = StartDriver(layout, change, change.from(), change.gpus_before());
    const Status completed =
        started.ok() ? CompleteDriver(layout, change.from(), change.to()) : started;
    if (!completed.ok()) LogWarning(MessageOf(completed));
    // A driver that did not work before the change is not expected to now.
    if (started.ok() || change.was_loaded() != change.from().version()) return OkStatus();
  }
  if (change.may_reboot() && context.may_reboot) return RebootNeededFor(MessageOf(started));
  EndDriverTrial(layout);
  return Error(started)
      .In("the old driver's files are back, but it does not work")
      .Id(FindingId::kDriverLost)
      .Fix("{}", context.may_reboot ? "Keep the host drained, and reboot it."
                                    : "A reboot did not help. Keep the host drained, power-cycle "
                                      "it, and run `gpuform doctor`.");
}

// Whatever else fails, the old driver is started if its module is there. The journal then stays
// for another try, but the host can serve.
Status LoadOldDriver(const StepContext& context, const DriverSwitch& change) {
  const Layout& layout = context.layout;
  if (IsDriverHalfInstalled(layout) &&
      ModuleVersionOnDisk(layout, KernelRelease(layout)) != change.from().version())
    return Failed("the old driver is not whole yet");
  RETURN_IF_ERROR(RemoveLoadGuard(layout));
  Status result = RestoreCdiSpecs(change);
  result.Update(RefreshInitramfsFor(layout, change, change.from()));
  RemoveGuardFromInitramfs(layout, change);
  // A reload of systemd that would harm a container can wait.
  if (const Status refreshed = RefreshDaemons(change, change.from());
      IdOf(refreshed) != FindingId::kServiceReload)
    result.Update(refreshed);
  result.Update(StartOldDriver(context, change));
  return result;
}

// dpkg hangs if it runs before sysinit.target.
constexpr StepDefinition<DriverSwitch> kDriverInstallStep = {
    .name = "driver-install",
    .order = StepOrder::kDriver,
    .take = InstallNewDriver,
    .undo = RestoreOldDriver,
    .must_wait_for_boot = [](const DriverSwitch&) { return true; }};

constexpr StepDefinition<DriverSwitch> kDriverLoadStep = {
    .name = "driver-load", .order = StepOrder::kLoad, .take = LoadNewDriver, .undo = LoadOldDriver};

}  // namespace

StepKind DriverInstallStepKind() { return kDriverInstallStep.Kind(); }
StepKind DriverLoadStepKind() { return kDriverLoadStep.Kind(); }

Status AddDriverSteps(NodePlan& plan) {
  if (!plan.state.driver.change) return OkStatus();
  DriverSwitch& change = *plan.state.driver.change;
  change.set_changes_settings(Any(plan.path_steps, [&](const stored::Step& step) {
    return step.path() == ModprobeSettingsFile(plan.layout());
  }));
  for (DriverSwitch::CdiSpec& spec : ReadDriverCdiSpecs(plan.layout()))
    *change.add_cdi_specs() = std::move(spec);
  plan.steps.push_back(kDriverInstallStep.With(change));
  plan.steps.push_back(kDriverLoadStep.With(change));
  if (!plan.stack().driver().as_found() || plan.intent().IsRollback())
    RecordDriverSwitch(plan.snapshot().node, change, plan.next_node);
  return OkStatus();
}

std::optional<DriverSwitch> DriverSwitchOf(const stored::Journal& journal) {
  for (const stored::Action& action : journal.actions()) {
    if (DriverSwitch change;
        action.kind() == kDriverLoadStep.name && change.ParseFromString(action.record()))
      return change;
  }
  return std::nullopt;
}

void LoadDriverAtBoot(const Layout& layout, const DriverSwitch& change) {
  Status loaded = BeginDriverTrial(layout);
  if (loaded.ok())
    loaded = LoadModules(layout, {change.to().modules().begin(), change.to().modules().end()});
  if (!loaded.ok()) LogWarning(MessageOf(loaded));
}

void RemoveGuardFromInitramfs(const Layout& layout, const DriverSwitch& change) {
  if (!change.reloads()) return;
  for (const std::string& kernel : change.kernels()) {
    const Status rebuilt =
        RefreshInitramfs(layout, kernel, [](auto& held) { return !held.nvidia.empty(); });
    if (!rebuilt.ok())
      LogWarning("a boot will load the driver later than it did: " + MessageOf(rebuilt));
  }
}

Status AcceptNewDriver(const Layout& layout) {
  ForgetStagedDriver(layout);
  return RemoveLoadGuard(layout);
}

}  // namespace gpuform::agent
