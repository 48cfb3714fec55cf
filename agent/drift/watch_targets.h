// Lists what the watch gives to inotify: the files and folders that the node's checks read.
#pragma once

#include <vector>

#include "agent/host/layout.h"
#include "gpuform/internal/watch.pb.h"

namespace gpuform::agent {

class NodePlan;

// The targets of the active generation. Whole trees come last, so that only they go unwatched if
// the inotify watches run out.
std::vector<watch::Target> StackTargets(const NodePlan& plan);

// gpuform's lock, records and drift history, which are watched even on a node without a stack.
std::vector<watch::Target> StateTargets(const Layout& layout);

}  // namespace gpuform::agent
