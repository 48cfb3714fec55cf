// Reads what glibc's loader writes under LD_DEBUG=files,libs.
#pragma once

#include <vector>

#include "common/text.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

struct LoaderTrace {
  // In the order in which they began. A call for a library that was loaded already is not traced.
  std::vector<facts::Trial::Open> opens;
  // The files whose constructors were reached, so that they were loaded and linked.
  Strings loaded;
  // Every path at which the loader looked for a library.
  Strings searched;
};

LoaderTrace ParseLoaderTrace(std::string_view text);

}  // namespace gpuform::agent
