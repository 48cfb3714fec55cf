#include "agent/applying/package_phases.h"

#include "agent/applying/step_runner.h"
#include "agent/planning/planner.h"
#include "agent/planning/request_intent.h"
#include "agent/resources/package_step.h"
#include "agent/verifying/baseline_records.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

bool ExceedsAgreedPlan(const NodePlan& now, const NodePlan& agreed) {
  return Any(now.state.restarts,
             [&](auto& restart) { return !agreed.Restarts(restart.service().unit()); }) ||
         Any(now.summary.losses,
             [&](auto& loss) { return !Contains(agreed.summary.losses, loss); });
}

// A host that cannot reach its repositories still gets a stack that may never compile.
void GoOnWithoutInstalls(const NodePlan& agreed, const Status& failure, NodePlan& rest) {
  auto& changes = rest.summary.changes;
  if (!std::exchange(rest.state.packages.installs, {}).empty())
    changes.erase(std::ranges::find(changes, kPackagesResource, &v1::Change::resource));
  const Strings names = KeysOf(agreed.state.packages.for_compiling);
  rest.summary.findings.push_back(MakeFinding(
      v1::Finding::WARNING, FindingId::kPackagesMissing, "",
      Format("{} could not be installed, so the stack cannot compile kernels",
             Join(names, " and ")),
      MessageOf(failure), "If it must, make the repositories reachable, and install that."));
}

}  // namespace

StatusOr<NodePlan> PackagePhases::InstallAndReplan(const NodePlan& agreed, const Records& records) {
  const std::vector<SimulatedOrder>& installs = agreed.state.packages.installs;
  // Each order has one line, and the installs' come before the removals'.
  for (const v1::Change& change : agreed.summary.changes) {
    if (change.resource() == kPackagesResource && lines_.size() < installs.size())
      lines_.push_back(change);
  }
  const Status installed =
      RunPackagesAndUpdateBaselines(layout_, gpus_, [&] { return RunOrders(installs); });
  if (!agreed.state.packages.installs_are_optional) RETURN_IF_ERROR(installed);
  ASSIGN_OR_RETURN(NodePlan rest, PlanChange(layout_, gpus_, records, request_.request()));
  if (!installed.ok()) {
    lines_.clear();
    GoOnWithoutInstalls(agreed, installed, rest);
  }
  if (ExceedsAgreedPlan(rest, agreed)) {
    return Refused(
               "with the packages installed, the change would restart or lose more than was "
               "planned")
        .Id(FindingId::kPlanStale)
        .Fix("Run the command again to see the new plan.");
  }
  if (!rest.state.packages.installs.empty() || rest.needs.HasQuestions()) {
    return Refused("the packages are installed, but the toolkit still lacks their files")
        .Id(FindingId::kToolkitIncomplete)
        .Fix("They must install below {}X.Y, as NVIDIA's do.", layout_.Toolkit(""));
  }
  return rest;
}

StatusOr<NodePlan> PackagePhases::RemoveAndReplan(const std::vector<SimulatedOrder>& removals,
                                                  Records& records) {
  RETURN_IF_ERROR(
      RunPackagesAndUpdateBaselines(layout_, gpus_, [&] { return RunOrders(removals); }));
  ASSIGN_OR_RETURN(records, Store::Read(layout_.Database()));
  return PlanChange(layout_, gpus_, records, RepairRequest(records.LiveStack(), records));
}

void PackagePhases::AddToReport(v1::Report& report) const {
  PrependChanges(lines_, report);
  if (report.outcome() == v1::Report::CHANGED || report.outcome() == v1::Report::REBOOTING ||
      installed_.empty())
    return;
  *report.add_findings() = MakeFinding(v1::Finding::WARNING, FindingId::kPackagesLeft, "",
                                       "packages are left behind: " + Join(installed_), "",
                                       "They do no harm, and the next apply uses them.");
  if (report.outcome() == v1::Report::REFUSED) report.set_outcome(v1::Report::ROLLED_BACK);
}

Status PackagePhases::RunOrders(const std::vector<SimulatedOrder>& orders) {
  const auto manager = PackageManager::Detect(layout_);
  if (!manager) return Failed("the node no longer has apt or dnf");
  ASSIGN_OR_RETURN(auto steps, PreparePackageSteps(*manager, orders, LockTimeout(), progress_));
  stored::Journal journal = StartJournal(actor_, stored::Journal::PACKAGES);
  RETURN_IF_ERROR(AddSteps(std::move(steps), journal));
  RETURN_IF_ERROR(store_.Put(journal));
  Status result = TakeSteps(journal, {layout_, progress_});
  // A run that has failed may have installed some of its packages.
  const auto now_installed = manager->Installed();
  for (const SimulatedOrder& order : orders) {
    for (const std::string& name : KeysOf(order.effects.installs)) {
      if (now_installed.ok() && now_installed->contains(name)) AddOnce(installed_, name);
    }
  }
  result.Update(store_.ClearJournal());
  return result;
}

void PrependChanges(std::vector<v1::Change> earlier, v1::Report& report) {
  earlier.insert(earlier.end(), report.changes().begin(), report.changes().end());
  report.mutable_changes()->Assign(earlier.begin(), earlier.end());
}

}  // namespace gpuform::agent
