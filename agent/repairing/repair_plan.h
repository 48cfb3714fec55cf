// The stack that a repair applies. A node that has a playbook gets its active stack again. Any
// other gets a stack of the doctor's safe fixes, rehearsed until no fix uncovers another.
#pragma once

#include <map>
#include <set>

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// The same for the same fault in two diagnoses.
inline std::string FaultKey(const v1::Finding& finding) {
  return finding.id() + " " + finding.subject();
}

inline bool Hits(const v1::Finding& finding, const std::string& unit) {
  return finding.subject() == unit || Contains(finding.affects(), unit);
}

struct RepairPlan {
  // A restart would end a service that lives only on what it has loaded.
  bool WouldStart(const std::string& unit) const;

  // Whether its services are restarted is yet to be decided, unless it is a playbook's.
  v1::Stack stack;
  bool is_playbooks = false;
  // Whether applying it changes anything.
  bool changes = false;
  // What is expected to be found afterwards.
  google::protobuf::RepeatedPtrField<v1::Finding> left;
  // By FaultKey: the findings whose remedy is in the stack, and why others are left.
  std::set<std::string> taken;
  std::map<std::string, std::string> reasons;
};

// `diagnosis` gains a failure if the active stack cannot be restored. Writes nothing.
RepairPlan PlanRepair(const Layout& layout, const probe::Gpus& gpus, const Records& records,
                      v1::Report& diagnosis);

}  // namespace gpuform::agent
