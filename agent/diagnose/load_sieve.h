// Sorts out which of the loader's faults count. An environment is full of files that it never
// loads, and of libraries that its Python code opens first.
#pragma once

#include "agent/diagnose/examination.h"

namespace gpuform::agent {

struct LoadsSeen {
  // The files that were tried by themselves, with or without a fault.
  const Strings& opened;
  // All that some attempt has loaded.
  const std::set<const Binary*>& reached;
};

// Leaves only the faults that the subject would meet. Returns the libraries that are absent and
// optional, sorted.
Strings SiftFaults(Examination& exam, const LoadsSeen& seen, std::vector<Attempt>& attempts);

}  // namespace gpuform::agent
