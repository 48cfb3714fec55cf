// A whole change: packages are installed, the transaction runs, and packages are removed. The
// package manager's work cannot be undone, so it stands outside the transaction, and what follows
// it is planned again from what it left.
//
// The caller holds the node's lock.
#pragma once

#include "agent/engine/transaction.h"

namespace gpuform::agent {

v1::Report MakeChange(Store& store, const Records& records, Proposal proposal,
                      const v1::ApplyRequest& request, const std::string& actor,
                      const Progress& progress);

}  // namespace gpuform::agent
