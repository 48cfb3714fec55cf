// The headers of a toolkit that are links into another, whoever made them.
#pragma once

#include "common/status.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// Adds to `toolkit` a bridge for each donor. Its folders must be known.
Status FindBridges(facts::Toolkit& toolkit);

}  // namespace gpuform::agent
