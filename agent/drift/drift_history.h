// What a node remembers about drift: the drifts that it last reported, their events, the hold, and
// how its automatic repairs went. It is one small file, which any thread or process may read and
// update. All times are in milliseconds since 1970.
#pragma once

#include <functional>
#include <vector>

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

// The stored message keeps the name under which it was released.
using DriftHistory = watch::Ledger;
using Drifts = google::protobuf::RepeatedPtrField<v1::Drift>;

// The file's name in the node's state folder.
inline constexpr char kDriftHistoryFile[] = "drift";

int64_t WallClock();

// An id and a subject name a drift for as long as it lasts, even if more changes meanwhile.
bool IsSameDrift(const v1::Drift& a, const v1::Drift& b);
// Returns the element for which IsSameDrift holds, or null.
const v1::Drift* FindDrift(const Drifts& drifts, const v1::Drift& like);
// Whether two scans by this program found the same change.
bool ShowsSameChange(const v1::Drift& a, const v1::Drift& b);
// When a scan that ran from `began` to `ended` first saw `drift`. A scan also sees what changes
// while it runs, and a file's time may lie ahead of a clock that was set back.
int64_t NoticeTime(const v1::Drift& drift, int64_t began, int64_t ended);
// The history's record of `drift`. Null if it has none, or if more has changed since.
const v1::Drift* FindRecorded(const DriftHistory& history, const v1::Drift& drift);

// Returns an empty history if there is no file. A damaged file is an error, since it may have
// recorded a hold.
StatusOr<DriftHistory> ReadDriftHistory(const Layout& layout);

enum class IfDamaged { kFail, kStartAfresh };

// Calls `edit` under a lock, and writes the file atomically if that changed something or a hold has
// expired. After an error the file is as it was. A file that a newer gpuform wrote is never
// replaced.
Status UpdateDriftHistory(const Layout& layout, const std::function<void(DriftHistory&)>& edit,
                          IfDamaged if_damaged = IfDamaged::kFail);

// The functions below touch no file. They log each event that they add.

bool IsHeld(const DriftHistory& history, int64_t now);
// Replaces the hold. A request for 0 seconds lifts it, and also ends any back-off.
void SetHold(DriftHistory& history, const v1::HoldRequest& request, int64_t now);

// Makes `found` the current drifts, with an event for each that came, changed or went. Does nothing
// if a scan that began after `began` has already been recorded.
void RecordDrifts(DriftHistory& history, const Drifts& found, int64_t began, int64_t now);

// Whether a repair may start. If a drift has come back too often, it records a back-off instead.
bool AdmitRepair(DriftHistory& history, int64_t now);
// Records every repairable drift as repaired. `note` is appended to each event's summary.
void RecordRepair(DriftHistory& history, const std::string& note, int64_t now);
// Records the failure and sets the time of the next try, which is later after each failure.
void RecordFailedRepair(DriftHistory& history, const std::string& why, int64_t now);

}  // namespace gpuform::agent
