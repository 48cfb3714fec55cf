// Works out a repair: its stack, the services that it restarts, and what it leaves to a person.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// `status` is the node's, just now. The report has its checks and findings and the doctor's, and
// each error says whether the repair mends it. It has no stack if there is nothing to do.
// Writes nothing.
StatusOr<v1::Report> ProposeRepair(const Layout& layout, const probe::Gpus& gpus,
                                   const Records& records, const v1::Report& status, bool restart);

}  // namespace gpuform::agent
