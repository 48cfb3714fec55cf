// The parts of a stack that gpuform did not make and cannot mend: existing toolkits, environments
// that are as found, and the units' own files. Each is compared with its baseline, the record of
// what was there when it was verified. Only the apply of a playbook accepts a difference.
#pragma once

#include <optional>
#include <set>

#include "agent/resources/node_plan.h"
#include "agent/state/baseline_store.h"

namespace gpuform::agent {

// The parts as they are now, compared with `index`.
std::vector<ForeignPart> CompareForeignParts(const NodePlan& plan,
                                             const StatusOr<baseline::Index>& index);
// Whether a verification has something to add to the baselines, or stamps to save.
bool BaselinesNeedSaving(const NodePlan& plan);
// Whether the subject of a toolkit's or a service's drift is that of such a part.
bool IsForeignSubject(const std::string& subject);

// The paths below the part's root that gpuform writes, or is about to.
std::set<std::string> OwnPathsIn(const NodePlan& plan, const ForeignPart& part);
// Has a sandboxed child do the job, as the owner of the files.
StatusOr<baseline::Answer> RunBaselineJob(const baseline::Job& job);

}  // namespace gpuform::agent
