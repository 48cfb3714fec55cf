// Records how the node's last change ended, for a caller that lost its connection before the end.
// Errors are ignored, since a change must not fail for want of this record. Only the holder of the
// node's lock writes it.
#pragma once

#include "agent/host/layout.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// Replaces the record. `records` must be those from before the change.
void WriteLastChange(const Layout& layout, const Records& records, const v1::LastChange& change);
// Notes that the caller has received the outcome, so that later reports do not repeat it.
void MarkOutcomeReceived(const Layout& layout);

// Unset if the node has had none. For a change whose agent died, the records tell the outcome.
// `locked` says that the caller holds the node's lock, so that no change can be running.
std::optional<v1::LastChange> ReadLastChange(const Layout& layout, const Records& records,
                                             bool locked);

// Sets Report.last_change, and adds change.unheard where that applies.
void AddLastChange(const std::optional<v1::LastChange>& change, v1::Report& report);

}  // namespace gpuform::agent
