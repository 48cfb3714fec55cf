#include "agent/resources/node_plan.h"

#include "common/findings.h"

namespace gpuform::agent {

StatusOr<const TreeScan*> TreeInventory::Scan(stored::Tree& tree) {
  if (!scans.contains(tree.folder())) {
    ASSIGN_OR_RETURN(scans[tree.folder()], ScanTree(tree, hash_all, all));
  }
  return &scans[tree.folder()];
}

NodePlan::NodePlan(std::shared_ptr<const NodeSnapshot> snapshot, Intent intent,
                   std::vector<stored::Tree> node_trees)
    : trees({.all = std::move(node_trees), .hash_all = intent.hash_all}),
      snapshot_(std::move(snapshot)),
      intent_(std::make_shared<const Intent>(std::move(intent))) {
  const stored::Node& node = snapshot_->node;
  next_node.set_generation(intent_->generation);
  next_node.set_newest_generation(std::max(node.newest_generation(), intent_->generation));
  next_node.set_changes(node.changes() + 1);
  *next_node.mutable_accept() = intent_->waivers;
  *next_node.mutable_drift() = intent_->drift_policy;
}

NodePlan NodePlan::ForLiveStack() const {
  return {snapshot_, Intent::Observe(*snapshot_), trees.all};
}

const ToolkitState* NodePlan::Toolkit(const std::string& version) const {
  for (const ToolkitState& toolkit : state.toolkits) {
    if (toolkit.spec.version() == version) return &toolkit;
  }
  return nullptr;
}

bool NodePlan::Restarts(const std::string& unit) const {
  return Any(state.restarts, [&](auto& restart) { return restart.service().unit() == unit; });
}

bool NodePlan::Interrupts(const std::string& unit) const {
  return Any(state.restarts, [&](const stored::Restart& restart) {
    return restart.was_running() && restart.service().unit() == unit;
  });
}

void NodePlan::AddChange(std::string_view resource, const std::string& line, const Strings& paths) {
  v1::Change& change = summary.changes.emplace_back();
  change.set_resource(std::string(resource));
  change.set_summary(Printable(line));
  for (const std::string& path : paths) change.add_paths(Printable(path));
}

bool NodePlan::Require(const Status& outcome) {
  if (!outcome.ok() && !Contains(summary.refusals, outcome)) summary.refusals.push_back(outcome);
  return outcome.ok();
}

void NodePlan::AddFinding(v1::Finding::Severity severity, FindingId id, const std::string& subject,
                          const std::string& what, const std::string& fix) {
  summary.findings.push_back(MakeFinding(severity, id, subject, what, "", fix));
}

}  // namespace gpuform::agent
