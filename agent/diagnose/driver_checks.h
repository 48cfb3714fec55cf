// Explains why a new process does not get the driver's libcuda.so.1: it does not load, or another
// file wins. Pure.
#pragma once

#include "gpuform/v1/report.pb.h"

namespace gpuform::agent {

// Whether the check is driver.load or driver.copy, the two that the driver's probe can give.
bool IsDriverCheck(const v1::Check& check);
// The error for such a check that has failed.
v1::Finding ExplainDriverCheck(const v1::Check& check);

}  // namespace gpuform::agent
