// Builds a source package into a wheel on the controller, since nodes get only wheels.
#pragma once

#include "controller/sources/uv.h"

namespace gpuform::controller {

// `source` is an archive or a local folder, and gets its hash filled in. The wheel stays in the
// cache, and is reused for the same source and `python`. If the controller lacks that Python,
// another is used, which is enough for a package that compiles nothing.
StatusOr<Wheel> BuildWheel(Wheel& source, const std::string& python, const Uv& uv,
                           const Cache& cache);

}  // namespace gpuform::controller
