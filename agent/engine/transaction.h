// One change, all or nothing: build beside the live stack, verify there, switch, verify again,
// commit. The journal is written before each phase, and the commit is one SQLite transaction that
// also deletes it. So a journal that is found with the node's lock free is always to be undone.
//
// The caller holds the node's lock.
#pragma once

#include "agent/engine/planner.h"
#include "agent/engine/undo.h"
#include "agent/engine/verifier.h"

namespace gpuform::agent {

// The report has the outcome, the checks of the last phase that ran, and why it stopped.
v1::Report Transact(Store& store, const Records& records, Proposal proposal,
                    const std::string& actor, const Progress& progress);

// Only its first phase. The new trees are recorded, so that the change finds them built. The
// outcome is UNCHANGED or REFUSED.
v1::Report StageAhead(Store& store, const Records& records, Proposal proposal,
                      const std::string& actor, const Progress& progress);

// Saves what a verification learnt, so that the next need not hash or probe again.
Status SaveKnowledge(Store& store, const Draft& draft, const Verdict& verdict);

}  // namespace gpuform::agent
