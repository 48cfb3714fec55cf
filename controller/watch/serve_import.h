// Copies what `gpuform serve` has stored in a state folder into the shared database.
#pragma once

#include "common/status.h"
#include "controller/records/place.h"

namespace gpuform::controller {

// Does nothing if `folder` has no serve.db. What the database has already stays, so it is
// safe to repeat. Returns how many events were new.
StatusOr<uint64_t> ImportServeFile(const std::string& folder, const RecordsPlace& place);

}  // namespace gpuform::controller
