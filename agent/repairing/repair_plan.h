// Works out the stack that a repair applies. A node that has a playbook gets its active stack
// again. Any other gets a stack of the doctor's safe remedies, rehearsed until none uncovers
// another fault.
#pragma once

#include <map>
#include <set>

#include "agent/repairing/repair_node.h"

namespace gpuform::agent {

// Identifies a fault across two diagnoses.
inline std::string FaultKey(const v1::Finding& finding) {
  return finding.id() + " " + finding.subject();
}

// Whether the finding is about `unit` itself, or shows in it.
inline bool AffectsUnit(const v1::Finding& finding, const std::string& unit) {
  return finding.subject() == unit || Contains(finding.affects(), unit);
}

struct RepairPlan {
  // Whether `unit` could start after the repair. If not, a restart would end a service that may
  // still be running on what it loaded earlier.
  bool CouldStart(const std::string& unit) const;

  // In a stack of remedies every service has `never_restart`, until the restarts are chosen.
  v1::Stack stack;
  // `stack` is the active playbook's, and has no remedies.
  bool restores_playbook = false;
  // Applying `stack` would change something.
  bool has_changes = false;
  // What the doctor is expected to find after the repair.
  FindingList remaining;
  // The FaultKey of each finding whose remedy is in `stack`.
  std::set<std::string> remedied;
  // By FaultKey: why a finding is left to a person, where the planner has a reason of its own.
  std::map<std::string, std::string> why_left;
};

// Plans the repair of what `diagnosis` has found on a node whose active stack is `live`.
// `diagnosis` gains a failure if that stack is a playbook's and cannot be restored.
// `may_touch_driver` is for a node without a playbook.
RepairPlan PlanRepair(const RepairNode& node, const Layout& layout, const v1::Stack& live,
                      bool may_touch_driver, v1::Report& diagnosis);

}  // namespace gpuform::agent
