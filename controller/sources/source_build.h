// Builds a source package into a wheel on the controller, since nodes get only wheels.
#pragma once

#include "controller/sources/uv.h"

namespace gpuform::controller {

// `source` is an archive or a local folder, and gets its hash filled in. The wheel stays in the
// cache, and the same source is not built for the same `python` again. Where the controller lacks
// that Python it uses another, which serves for a package that compiles nothing.
StatusOr<Wheel> BuildWheel(Wheel& source, const std::string& python, const Uv& uv,
                           const Cache& cache);

}  // namespace gpuform::controller
