#include "agent/resources/package_step.h"

#include "agent/host/alternatives.h"
#include "agent/host/log.h"
#include "agent/host/machine.h"
#include "agent/host/systemd_reload.h"

namespace gpuform::agent {
namespace {

stored::PackageRun PackageRunOf(const SimulatedOrder& simulated) {
  const PackageOrder& order = simulated.order;
  stored::PackageRun run;
  if (order.verb == PackageOrder::Verb::kReinstall) run.set_verb(stored::PackageRun::REINSTALL);
  if (order.verb == PackageOrder::Verb::kRemove) run.set_verb(stored::PackageRun::REMOVE);
  run.mutable_packages()->insert(order.packages.begin(), order.packages.end());
  run.mutable_keeps()->Assign(order.keeps.begin(), order.keeps.end());
  run.set_pins_toolkit_links(Any(simulated.effects.installs,
                                 [](auto& package) { return package.first.starts_with("cuda-"); }));
  return run;
}

Status RunPackageManager(const StepContext& context, const stored::PackageRun& run) {
  PackageOrder order = {.packages = {run.packages().begin(), run.packages().end()},
                        .keeps = {run.keeps().begin(), run.keeps().end()}};
  if (run.verb() == stored::PackageRun::REINSTALL) order.verb = PackageOrder::Verb::kReinstall;
  if (run.verb() == stored::PackageRun::REMOVE) order.verb = PackageOrder::Verb::kRemove;
  const auto manager = PackageManager::Detect(context.layout);
  if (!manager) return Failed("the node no longer has apt or dnf");
  // No package tells beforehand whether its scripts, or a trigger, will reload systemd.
  RETURN_IF_ERROR(MakeReloadSafe());
  if (run.pins_toolkit_links()) RETURN_IF_ERROR(PinToolkitLinks(context.layout));
  context.progress(Format("{} {} with {}",
                          run.verb() == stored::PackageRun::REMOVE ? "removing" : "installing",
                          JoinSome(KeysOf(order.packages)), manager->name()));
  return manager->Run(order);
}

Status FinishInterruptedRun(const StepContext& context, const stored::PackageRun& /*run*/) {
  if (const Status safe = MakeReloadSafe(); !safe.ok()) {
    LogWarning("the package manager's run is left unfinished: " + MessageOf(safe));
    return OkStatus();
  }
  // If this fails, the next plan gets the package manager's own error.
  if (const auto manager = PackageManager::Detect(context.layout))
    manager->FinishInterrupted().IgnoreError();
  return OkStatus();
}

constexpr StepDefinition<stored::PackageRun> kPackageStep = {
    .name = kPackageStepName,
    .order = StepOrder::kSettings,
    .take = RunPackageManager,
    .undo = FinishInterruptedRun,
    // Packages' scripts may start services, and those wait for the boot's recovery to end.
    .must_wait_for_boot = [](const stored::PackageRun&) { return true; }};

}  // namespace

Status AwaitPackageLock(const PackageManager& manager, std::chrono::seconds lock_timeout,
                        const ProgressCallback& progress) {
  const int holder = manager.AwaitLock(lock_timeout, [&](int pid) {
    progress(Format("waiting for {}, which holds {}'s lock", ProcessName(pid), manager.name()));
  });
  if (holder == 0) return OkStatus();
  return Refused("{} still holds {}'s lock after {} s", ProcessName(holder), manager.name(),
                 lock_timeout.count())
      .Id(FindingId::kPackagesLock)
      .Fix("Let it finish, or wait longer with --package-wait. Do not delete the lock's file.");
}

StepKind PackageStepKind() { return kPackageStep.Kind(); }

StatusOr<std::vector<stored::Action>> PreparePackageSteps(const PackageManager& manager,
                                                          const std::vector<SimulatedOrder>& orders,
                                                          std::chrono::seconds lock_timeout,
                                                          const ProgressCallback& progress) {
  RETURN_IF_ERROR(AwaitPackageLock(manager, lock_timeout, progress));
  std::vector<stored::Action> steps;
  for (const SimulatedOrder& planned : orders) {
    ASSIGN_OR_RETURN(const PackageEffects now, manager.Simulate(planned.order));
    if (now != planned.effects) {
      return Refused("{} would no longer do what was planned", manager.name())
          .Id(FindingId::kPlanStale)
          .Fix("Run the command again to see the new plan.");
    }
    steps.push_back(kPackageStep.With(PackageRunOf(planned)));
  }
  return steps;
}

}  // namespace gpuform::agent
