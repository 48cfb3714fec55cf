// What a node remembers of drift: what it has reported, the events, the hold, and how its own
// repairs have fared. One small file, which any thread or process may read and update.
#pragma once

#include <functional>
#include <vector>

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

using Drifts = google::protobuf::RepeatedPtrField<v1::Drift>;

inline constexpr char kLedgerName[] = "drift";

// In milliseconds since 1970.
int64_t WallClock();
// The one with the same id and subject, or null.
const v1::Drift* FindDrift(const Drifts& drifts, const v1::Drift& like);

// Empty if there is none. A damaged one is an error, since it may have had a hold.
StatusOr<watch::Ledger> ReadLedger(const Layout& layout);
// Writes only if `edit` changed something, or a hold has run out. Only `afresh` replaces a damaged
// ledger. Nothing replaces one from a newer gpuform.
Status UpdateLedger(const Layout& layout, const std::function<void(watch::Ledger&)>& edit,
                    bool afresh = false);

// The rest is pure.

bool IsHeld(const watch::Ledger& ledger, int64_t now);
// Lifting it, even where there is none, also ends a back-off.
void SetHold(watch::Ledger& ledger, const v1::HoldRequest& request, int64_t now);

// Takes `found` as the drifts that there are, unless a look that began later has been recorded.
void RecordDrifts(watch::Ledger& ledger, const Drifts& found, int64_t began, int64_t now);

// False, with the trouble recorded, if one of the drifts has come back too often.
bool AdmitRepair(watch::Ledger& ledger, int64_t now);
// For all that are repairable. `note` follows each event's summary.
void RecordRepair(watch::Ledger& ledger, const std::string& note, int64_t now);
void RecordFailedRepair(watch::Ledger& ledger, const std::string& why, int64_t now);

}  // namespace gpuform::agent
