#include "agent/repairing/repair_node.h"

#include "agent/host/identity.h"
#include "agent/inspect/existing_toolkit.h"
#include "agent/planning/planner.h"
#include "agent/planning/request_intent.h"
#include "agent/verifying/gate.h"
#include "agent/verifying/rehearsal.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

StatusOr<FindingList> DiagnoseInRehearsal(const NodePlan& plan, const Records& records) {
  DoctorOptions options;
  AddRecordsToDoctorOptions(plan.next_node, plan.stack(), records.trees, options);
  StatusOr<v1::Report> after;
  RETURN_IF_ERROR(Rehearse(plan, [&] { after = RunDoctor(options); }));
  RETURN_IF_ERROR(after.status());
  return after->findings();
}

}  // namespace

StatusOr<v1::Report> LocalRepairNode::DiagnoseLiveStack() const {
  DoctorOptions options;
  AddRecordsToDoctorOptions(records_.node, records_.LiveStack(), records_.trees, options);
  return RunDoctor(options);
}

StatusOr<StackPreview> LocalRepairNode::Preview(const v1::Stack& stack) const {
  ASSIGN_OR_RETURN(NodePlan plan,
                   PlanChange(layout_, gpus_, records_, RepairRequest(stack, records_)));
  const auto is_about_files = [](const v1::Change& line) {
    return line.resource() != kStackResource;
  };
  StackPreview preview = {.has_changes = !plan.summary.changes.empty(),
                          .changes_files = Any(plan.summary.changes, is_about_files),
                          .replaces_paths = !plan.path_steps.empty()};
  preview.rehearse = [this, planned = std::move(plan)] {
    return DiagnoseInRehearsal(planned, records_);
  };
  return preview;
}

StatusOr<UsableToolkit> LocalRepairNode::ReadToolkit(const std::string& folder) const {
  if (folder == "/usr") return Refused("that toolkit is spread over the system's folders");
  ASSIGN_OR_RETURN(const ExistingToolkit found,
                   ReadExistingToolkit(folder, [](auto&) { return false; }));
  if (found.version.empty()) return Refused("{} is not a CUDA toolkit of a known release", folder);
  if (IsWithin(found.root, layout_.store)) {
    return Refused("{} was installed by a playbook that the node has no record of; apply it again",
                   folder);
  }
  // A user who can write to the toolkit could choose what every program on the host loads.
  for (const char* part : {"lib", "include"}) {
    const std::string place = Exists(found.PathOf(part)) ? found.PathOf(part) : found.root;
    if (const std::string writable = WritableByOthers(place); !writable.empty())
      return Refused("a user other than root can write {}", writable);
  }

  UsableToolkit toolkit = {.root = found.root};
  toolkit.spec.set_version(found.version);
  toolkit.spec.set_release(found.version);
  toolkit.spec.set_source("existing");
  toolkit.spec.set_as_found(true);
  const bool is_at_usual_path = RealPath(layout_.Toolkit(found.version)) == found.root;
  if (!is_at_usual_path) toolkit.spec.set_path(Printable(folder));
  return toolkit;
}

std::string LocalRepairNode::RootOfToolkit(const v1::Toolkit& toolkit) const {
  const std::string path =
      toolkit.path().empty() ? layout_.Toolkit(toolkit.version()) : toolkit.path();
  return RealPath(path).value_or("");
}

UnitState LocalRepairNode::StateOfUnit(const std::string& unit) const {
  return QueryUnitState(unit).value_or(UnitState());
}

}  // namespace gpuform::agent
