// Compares the records that each node remembers with this controller's. Budgets are kept in the
// records, so a host that two sets of records change can have its budget spent twice.
#pragma once

#include "controller/fleet/fleet.h"

namespace gpuform::controller {

// Judges the marks in the members' plans. `own` has this controller's records, and in `moves_from`
// the state folders that were imported into them.
//
// A change to a host of other records is declined if either side is a shared database. Any other
// such host gets a warning. With `switch_records` it gets a note instead, and its records are added
// to `own.moves_from`.
void CheckHostRecords(Fleet& fleet, bool switch_records, v1::ReserveRequest& own);

// Marks the hosts that have nothing to change, so that one apply brings a whole fleet into shared
// records, or moves it with `switch_records`. A host that a rollout has reserved is left as it is.
void MarkUnchangedHosts(Fleet& fleet, bool switch_records, const v1::ReserveRequest& own);

// What CheckHostRecords has warned of, in a line for each of the other records.
Strings HostRecordsWarnings(const Fleet& fleet);

}  // namespace gpuform::controller
