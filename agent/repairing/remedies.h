// Turns the doctor's remedies into entries of a stack.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/v1/report.pb.h"

namespace gpuform::agent {

// Adds the finding's remedy to `stack`, which a repair made of `live`. Adding it again changes
// nothing. An error says why it is not safe, and may leave `stack` half changed.
Status AddRemedy(const Layout& layout, const v1::Finding& finding, const v1::Stack& live,
                 v1::Stack& stack);

}  // namespace gpuform::agent
