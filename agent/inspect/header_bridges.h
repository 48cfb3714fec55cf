// Finds a toolkit's bridges: headers that are links into another toolkit, whoever made them.
#pragma once

#include "common/status.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// Adds to `toolkit` one bridge for each donor, the toolkit that the links lead into. Its path, real
// path and include folder must be set already.
Status FindBridges(facts::Toolkit& toolkit);

}  // namespace gpuform::agent
