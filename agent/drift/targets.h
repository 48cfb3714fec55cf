// The files and folders that a node's checks read.
#pragma once

#include <vector>

#include "agent/host/layout.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

struct Draft;

// For the draft of the active generation. Whole trees come last, in case the watches run out.
std::vector<watch::Target> ListTargets(const Draft& draft);

// gpuform's own files, which are watched on any node.
std::vector<watch::Target> OwnTargets(const Layout& layout);

}  // namespace gpuform::agent
