// The node's note of which controller's records hold its rollouts. Budgets are kept in those
// records, so a rollout that is recorded elsewhere could spend a budget a second time.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

// Refuses a rollout whose records may not have the node (records.other), and a controller that
// another has replaced (rollout.lease). Otherwise it notes the request's records and epoch, unless
// its mark is empty. A request with no mark is refused if the node is in shared records. A note
// that cannot be written is only a warning in `answer`, since a full disk must not keep a rollback
// from starting. Call it from Reservation::Take's `admit`, which lets in one caller at a time.
Status AdmitAndMark(const Layout& layout, const v1::ReserveRequest& request, v1::Report& answer);

// Sets Report.records and Report.reserved, if the node has a note that can be read.
void AddRecordsMark(const Layout& layout, v1::Report& report);

}  // namespace gpuform::agent
