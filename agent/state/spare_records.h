// A second copy of state.db, from which `repair` brings a damaged one back. There is none while a
// change runs, so it never describes another stack than the live one.
//
// Whoever writes holds the node's lock.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"

namespace gpuform::agent {

Status DropSpareRecords(const Layout& layout);
// Makes it if it is missing. A failure is only logged.
void KeepSpareRecords(const Layout& layout);

// Fails if `records` are empty only because state.db was lost. A change would drop the spare.
Status CheckRecordsWhole(const Layout& layout, const Records& records);

// What RestoreRecords would do, in words. Empty if the records are in order.
std::string PlanRecordsRepair(const Layout& layout);
Status RestoreRecords(const Layout& layout);

}  // namespace gpuform::agent
