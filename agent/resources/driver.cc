// NVIDIA's driver, from the node's packages: which one the node is to have, and what must change.
#include "agent/driver/bring_up.h"
#include "agent/driver/daemons.h"
#include "agent/driver/kernels.h"
#include "agent/driver/modules.h"
#include "agent/driver/obstacles.h"
#include "agent/driver/programs.h"
#include "agent/inspect/gpus.h"
#include "agent/inspect/host_settings.h"
#include "agent/resources/driver_checks.h"
#include "agent/resources/driver_packages.h"
#include "agent/resources/driver_reload.h"
#include "agent/resources/driver_sets.h"
#include "agent/resources/driver_settings.h"
#include "agent/resources/driver_staging.h"
#include "agent/resources/driver_steps.h"
#include "agent/resources/package_step.h"
#include "agent/resources/resource.h"

namespace gpuform::agent {
namespace {

std::string DescribeDriverSet(const stored::DriverSet& set) {
  if (set.version().empty()) return "no driver";
  return Format("{}driver {}", set.has_runfile() ? "the runfile's " : "", set.version());
}

void AddToList(google::protobuf::RepeatedPtrField<std::string>& list, const std::string& item) {
  if (!Contains(list, item)) *list.Add() = item;
}

// Use it once.
class DriverPlanner {
 public:
  explicit DriverPlanner(NodePlan& plan)
      : plan_(plan),
        layout_(plan.layout()),
        gpus_(plan.snapshot().gpus),
        spec_(plan.stack().driver()),
        packager_(DriverPackager::Detect(layout_)) {}

  // `earlier` is the driver that a rollback returns to, or null.
  Status Run(const stored::DriverSet* earlier) {
    RETURN_IF_ERROR(ReadNode());
    if (earlier == nullptr && !spec_.as_found() && spec_.version().empty())
      return Packages().AskForVersion();
    const size_t first_line = plan_.summary.changes.size();
    RETURN_IF_ERROR(earlier == nullptr ? PlanWantedSet() : PlanEarlierSet(*earlier));
    AddMarkLines();
    RETURN_IF_ERROR(PlanDriverReload(plan_, change_));
    AddRunningLines();
    if (plan_.summary.changes.size() == first_line) return OkStatus();
    if (change_.installs()) {
      RETURN_IF_ERROR(CheckRoomForInitramfs(layout_, KernelsToServe(layout_)));
      AddHeadline(first_line);
    }
    plan_.state.driver.change = std::move(change_);
    return OkStatus();
  }

 private:
  DriverPackagePlanner Packages() { return {plan_, *packager_, installed_, change_}; }

  Status ReadNode() {
    if (!plan_.intent().IsRollback()) RETURN_IF_ERROR(CheckDriverIsHosts(layout_, gpus_));
    if (!packager_) {
      return Refused("the node has neither apt nor dnf to install a driver with")
          .Id(FindingId::kDriverUnavailable)
          .Fix("Install the driver in the distribution's own way, and leave `driver` out.");
    }
    ASSIGN_OR_RETURN(installed_, packager_->Installed());
    ASSIGN_OR_RETURN(*change_.mutable_from(), ReadDriverSet(plan_.snapshot(), installed_));
    change_.set_was_loaded(LoadedDriver(layout_));
    for (const std::string& kernel : KernelsToServe(layout_)) change_.add_kernels(kernel);
    for (const std::string& bus_id : GpusToDrive(layout_, gpus_)) {
      change_.add_gpus(bus_id);
      if (!change_.was_loaded().empty() && gpus_.nvml_error().empty())
        change_.add_gpus_before(bus_id);
    }
    if (ManagesDriver(plan_.stack())) *change_.mutable_parameters() = spec_.parameters();
    return OkStatus();
  }

  Status PlanEarlierSet(const stored::DriverSet& earlier) {
    *change_.mutable_to() = WithPresentCompany(earlier, change_.from());
    change_.set_restores(true);
    return Packages().PlanReturn();
  }

  Status PlanWantedSet() {
    stored::DriverSet& to = *change_.mutable_to() = change_.from();
    change_.set_restores(plan_.intent().Restores());
    if (spec_.as_found()) {
      if (to.version().empty()) return OkStatus();
      AskForModules();
      RestartFailedDaemons();
      return Packages().PlanOnlyModules();
    }
    RETURN_IF_ERROR(CheckDriverSupportsGpus(gpus_, spec_.version(), spec_.proprietary()));
    to.clear_runfile();
    to.set_version(spec_.version());
    to.set_proprietary(spec_.proprietary());
    if (!spec_.no_persistence()) to.set_persistence_mode(true);
    // The builds of the last change still serve an undo of the next.
    if (const stored::DriverSet& kept = plan_.snapshot().node.driver();
        kept.version() == to.version() && kept.proprietary() == to.proprietary())
      *to.mutable_builds() = kept.builds();
    AskForModules();
    AskForDaemons();
    RETURN_IF_ERROR(Packages().PlanStackVersion());
    // The rehearsal checks them against the modules that it builds.
    if (change_.installs()) return OkStatus();
    return CheckParametersExist(layout_, change_.kernels(0), spec_.parameters());
  }

  // A host without GPUs, such as an image that is being prepared, gets the files alone.
  void AskForModules() {
    if (change_.gpus().empty() && change_.was_loaded().empty()) return;
    auto& modules = *change_.mutable_to()->mutable_modules();
    for (const char* module : kCudaModules) AddToList(modules, module);
    for (const v1::Driver::Parameter& one : spec_.parameters()) AddToList(modules, one.module());
  }

  // A daemon that was restarted under the wrong module has failed.
  void RestartFailedDaemons() {
    for (const std::string& unit : change_.from().enabled_units()) {
      if (unit != kFabricManagerUnit || HasNvswitches(layout_))
        AddToList(*change_.mutable_to()->mutable_running_units(), unit);
    }
  }

  void AskForDaemons() {
    stored::DriverSet& to = *change_.mutable_to();
    const auto ask_for = [&](const char* unit) {
      AddToList(*to.mutable_enabled_units(), unit);
      AddToList(*to.mutable_running_units(), unit);
    };
    RestartFailedDaemons();
    if (!spec_.no_persistence()) ask_for(kPersistenceDaemon);
    if (HasNvswitches(layout_)) ask_for(kFabricManagerUnit);
  }

  void AddMarkLines() {
    Strings held;
    Strings released;
    for (const DriverPackage& package : change_.to().packages()) {
      const DriverPackage* now = FindPackage(change_.from(), package.name());
      const bool is_held = now != nullptr && now->held();
      if (package.held() != is_held) (is_held ? released : held).push_back(package.name());
    }
    if (!held.empty()) {
      plan_.AddChange(kDriverResource, Format("hold {} of the driver against upgrades",
                                              Count(held.size(), "package")));
    }
    for (const std::string& name : change_.to().kernel_holds()) {
      if (!Contains(change_.from().kernel_holds(), name))
        plan_.AddChange(
            kDriverResource,
            Format("hold {}, since a new kernel would have no signed modules for this driver",
                   name));
    }
    for (const std::string& name : change_.from().kernel_holds()) {
      if (!Contains(change_.to().kernel_holds(), name)) released.push_back(name);
    }
    if (!released.empty())
      plan_.AddChange(kDriverResource, "release the hold on " + JoinSome(released));
  }

  void AddRunningLines() {
    if (change_.to().modules().empty()) return;
    const bool is_on = change_.to().persistence_mode();
    // Without NVML's answer, the mode is not known to differ.
    const bool is_known = IsFromNvml(gpus_) || gpus_.would_start_gpus() || change_.reloads();
    if (is_on != change_.from().persistence_mode() && is_known)
      plan_.AddChange(kDriverResource, Format("turn persistence mode {}", is_on ? "on" : "off"));
    if (!change_.reloads() && !change_.installs()) return;
    for (const stored::DriverSwitch::CdiSpec& spec : ReadDriverCdiSpecs(layout_)) {
      if (HasSystemProgram(layout_, kCdiGenerator)) {
        plan_.AddChange(kDriverResource, "write the CDI spec again", {spec.path()});
      } else if (change_.to().version() != change_.from().version()) {
        plan_.AddFinding(v1::Finding::WARNING, FindingId::kContainerCdi, Printable(spec.path()),
                         Printable(spec.path()) + " will still name the old driver's libraries",
                         Format("Install {}, and gpuform writes it again.", kCdiGenerator));
      }
    }
  }

  // Puts a line that names both drivers before those of the packages.
  void AddHeadline(size_t first_line) {
    const std::string from = DescribeDriverSet(change_.from());
    const std::string to = DescribeDriverSet(change_.to());
    if (from == to) return;
    plan_.AddChange(kDriverResource, Format("go from {} to {}", from, to));
    auto& lines = plan_.summary.changes;
    std::rotate(lines.begin() + static_cast<ptrdiff_t>(first_line), lines.end() - 1, lines.end());
  }

  NodePlan& plan_;
  const Layout& layout_;
  const probe::Gpus& gpus_;
  const v1::Driver& spec_;
  const std::unique_ptr<const DriverPackager> packager_;
  InstalledPackages installed_;
  stored::DriverSwitch change_;
};

// Once the services are stopped, a wait for the lock would be downtime.
Status RecheckPackages(NodePlan& plan) {
  if (!plan.state.driver.change) return OkStatus();
  const PackageManager& manager = *plan.snapshot().package_manager;
  RETURN_IF_ERROR(AwaitPackageLock(manager, plan.state.driver.package_wait, [](auto&) {}));
  if (!plan.state.driver.change->installs()) return OkStatus();
  ASSIGN_OR_RETURN(const auto* staged_on, plan.snapshot().InstalledPackages());
  ASSIGN_OR_RETURN(const auto now, manager.Installed());
  if (now == *staged_on) return OkStatus();
  return Refused("the node's packages have changed since the driver's install was rehearsed")
      .Id(FindingId::kPlanStale)
      .Fix("Run the command again.");
}

Status ObserveDriver(NodePlan& plan) {
  AskForDriverSettings(plan);
  return OkStatus();
}

Status PlanDriver(NodePlan& plan) {
  const stored::Node& node = plan.snapshot().node;
  if (node.has_driver()) *plan.next_node.mutable_driver() = node.driver();
  *plan.next_node.mutable_earlier_drivers() = node.earlier_drivers();
  AskForDriverSettings(plan);
  // A node that repairs itself has no rollout to limit the downtime.
  if (plan.intent().may_restart != RestartLimit::kAllAffected) return OkStatus();
  if (!plan.intent().IsRollback())
    return ManagesDriver(plan.stack()) ? DriverPlanner(plan).Run(nullptr) : OkStatus();
  // A rollback undoes only what gpuform has done to the driver since that generation.
  const stored::DriverSet* earlier = EarlierDriverOf(node, plan.intent().generation);
  return earlier == nullptr ? OkStatus() : DriverPlanner(plan).Run(earlier);
}

}  // namespace

Resource DriverResource() {
  return {.observe = ObserveDriver,
          .plan = PlanDriver,
          .build = StageDriver,
          .recheck = RecheckPackages,
          .add_steps = AddDriverSteps,
          .step = DriverInstallStepKind(),
          .check = InAnyPhase<CheckStackDriver>,
          .phases = {VerifyPhase::kLive}};
}

// It comes after the restarts in the table, since it asks which units those stop.
Resource DriverReloadResource() {
  return {.recheck = [](NodePlan& plan) { return CheckDriverHolders(plan); },
          .step = DriverLoadStepKind()};
}

}  // namespace gpuform::agent
