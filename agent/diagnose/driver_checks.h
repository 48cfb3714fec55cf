// The finding for a driver's library that does not load, or loses to another file.
#pragma once

#include "gpuform/v1/report.pb.h"

namespace gpuform::agent {

// Whether it is one of the checks that load the driver's library.
bool IsDriverCheck(const v1::Check& check);
// For such a check that has failed.
v1::Finding ExplainDriverCheck(const v1::Check& check);

}  // namespace gpuform::agent
