// The parts of a stack that gpuform did not make and cannot repair: existing toolkits, environments
// that are as found, and the units' own files. Each is compared with its baseline, the record of
// what was there when it was verified. Only applying a playbook accepts a difference.
#pragma once

#include <optional>
#include <set>

#include "agent/resources/node_plan.h"
#include "agent/state/baseline_store.h"

namespace gpuform::agent {

// The plan's foreign parts as they are now, each compared with its baseline in `index`. An error,
// in `index` or in one comparison, is put in ForeignPart::error.
std::vector<ForeignPart> CompareForeignParts(const NodePlan& plan,
                                             const StatusOr<baseline::Index>& index);
// Whether a part has no baseline yet, or has newer stamps or settings to save.
bool BaselinesNeedSaving(const NodePlan& plan);
// Whether `subject`, of a toolkit's or a service's drift, is a ForeignPart::Subject.
bool IsForeignSubject(const std::string& subject);

// The paths, relative to the part's root, that gpuform has written or is about to. They are no part
// of its baseline.
std::set<std::string> OwnPathsIn(const NodePlan& plan, const ForeignPart& part);
// Lists or compares files in a sandboxed child process, which runs as their owner.
StatusOr<baseline::Answer> RunBaselineJob(const baseline::Job& job);

}  // namespace gpuform::agent
