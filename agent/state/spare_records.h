// A second copy of state.db, from which `repair` restores a damaged one. The copy is deleted before
// a change and made again after it, so it never describes a stack other than the live one.
//
// The functions that write need the node's lock.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// Deletes the copy durably. It succeeds if there is none.
Status DropSpareRecords(const Layout& layout);
// Makes the copy if it is missing and no change is unfinished. A failure is only logged.
void KeepSpareRecords(const Layout& layout);

// Fails if `records` are empty only because state.db was lost. A change must not go ahead then,
// since it would delete the spare copy.
Status CheckRecordsNotLost(const Layout& layout, const Records& records);

// What RestoreRecords would do, in words. Empty if the records are in order.
std::string DescribeRecordsRepair(const Layout& layout);
// Replaces a damaged or lost state.db by the spare copy, or by nothing if there is no copy. The
// damaged file is kept as state.db.damaged. Healthy records are left alone.
Status RestoreRecords(const Layout& layout);

}  // namespace gpuform::agent
