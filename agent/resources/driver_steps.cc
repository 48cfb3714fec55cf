#include "agent/resources/driver_steps.h"

#include "agent/driver/bring_up.h"
#include "agent/driver/daemons.h"
#include "agent/driver/holders.h"
#include "agent/driver/install.h"
#include "agent/driver/kernels.h"
#include "agent/driver/load_guard.h"
#include "agent/driver/modules.h"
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

// Has the next boot, and systemd, see what was installed.
Status PrepareSystemFor(const Layout& layout, const DriverSwitch& change, const DriverSet& set) {
  if (change.installs() || change.changes_settings()) {
    for (const std::string& kernel : change.kernels())
      RETURN_IF_ERROR(RefreshInitramfs(layout, kernel, set.version(), change.changes_settings()));
  }
  if (change.installs() && SystemdIsRunning()) RETURN_IF_ERROR(ReloadSystemdKeepingGpus());
  return EnableDriverDaemons(set);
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

// `other` is the set that ran before this one.
Status StartDriver(const Layout& layout, const DriverSet& set, const DriverSet& other,
                   const Strings& gpus) {
  const uint64_t logged = ReadKernelLog().last_sequence();
  Status started = BringUpDriver(layout, set);
  if (started.ok() && !set.modules().empty()) started = ProveGpus(layout, gpus);
  if (!started.ok()) return WithKernelsReason(started, logged);
  if (set.modules().empty() || (!set.persistence_mode() && !other.persistence_mode()))
    return OkStatus();
  return SetPersistenceMode(layout, set.persistence_mode());
}

Status StartNewDriver(const StepContext& context, const DriverSwitch& change) {
  const Layout& layout = context.layout;
  if (!change.reloads()) return StartDriver(layout, change.to(), change.from(), {});
  RETURN_IF_ERROR(BeginDriverTrial(layout));
  if (!change.to().modules().empty())
    context.progress(Format("loading driver {}, and testing the GPUs", change.to().version()));
  RETURN_IF_ERROR(StartDriver(layout, change.to(), change.from(),
                              {change.gpus().begin(), change.gpus().end()}));
  const Strings wrong = DescribeWrongParameters(layout, change.parameters());
  if (wrong.empty()) return OkStatus();
  return Failed("the driver has not taken its parameters: {}", JoinSome(wrong))
      .Id(FindingId::kDriverParameter)
      .Fix("Look for another value on the kernel's command line, and in `modprobe --showconfig`.");
}

Status LoadNewDriver(const StepContext& context, const DriverSwitch& change) {
  const Layout& layout = context.layout;
  // After a reboot the trial has begun already.
  if (!change.reloads() || !IsDriverOnTrial(layout)) {
    RETURN_IF_ERROR(PrepareSystemFor(layout, change, change.to()));
    if (change.must_reboot()) return RebootNeededFor("nouveau has the GPUs");
    if (change.reloads() && IsModuleLoaded(layout, "nvidia"))
      return RebootNeededFor("the old driver cannot be unloaded");
  }
  const Status started = StartNewDriver(context, change);
  // A GPU whose firmware has failed to start stays so until it is reset.
  if (IdOf(started) == FindingId::kDriverStart && change.restores() && change.may_reboot() &&
      context.may_reboot)
    return RebootNeededFor(MessageOf(started));
  RETURN_IF_ERROR(started);
  if (change.to().modules().empty() || (!change.reloads() && !change.installs())) return OkStatus();
  return GenerateCdiSpecs(layout, change);
}

Status LoadOldDriver(const StepContext& context, const DriverSwitch& change) {
  const Layout& layout = context.layout;
  if (IsDriverHalfInstalled(layout)) return Failed("the old driver is not whole yet");
  RETURN_IF_ERROR(RemoveLoadGuard(layout));
  RETURN_IF_ERROR(RestoreCdiSpecs(change));
  // The files are back, so a reload that would harm a container can wait.
  if (const Status prepared = PrepareSystemFor(layout, change, change.from());
      IdOf(prepared) != FindingId::kServiceReload)
    RETURN_IF_ERROR(prepared);
  Status started = Failed("driver {} cannot be unloaded", LoadedDriver(layout));
  if (!RunsNewDriver(layout, change)) {
    const auto& gpus = change.gpus_before();
    started = StartDriver(layout, change.from(), change.to(),
                          change.reloads() ? Strings(gpus.begin(), gpus.end()) : Strings());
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

Status AcceptNewDriver(const Layout& layout) {
  ForgetStagedDriver(layout);
  return RemoveLoadGuard(layout);
}

}  // namespace gpuform::agent
