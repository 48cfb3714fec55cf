// Turns the doctor's remedies into entries of a stack.
#pragma once

#include "agent/repairing/repair_node.h"

namespace gpuform::agent {

// Adds the finding's remedy to `stack`, which is to replace the node's `live` stack. Adding it
// again changes nothing. An error says why the remedy is not safe, and may leave `stack` half
// changed.
Status AddRemedy(const RepairNode& node, const v1::Finding& finding, const v1::Stack& live,
                 v1::Stack& stack);

}  // namespace gpuform::agent
