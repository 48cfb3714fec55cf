// Finds the requirements that a resolution does not meet, because the playbook has forced a
// version.
#pragma once

#include "controller/sources/python_resolver.h"

namespace gpuform::controller {

// Returns a sentence for each requirement of a wheel that `overrides` breaks, and for each that a
// project's pin breaks in a wheel from outside that project. It reads those wheels' metadata.
StatusOr<Strings> FindBrokenRequirements(const std::vector<ResolvedPackage>& packages,
                                         const PythonSpec& spec, const WheelTarget& target,
                                         const WheelArchive::Policy& policy, const Cache& cache);

}  // namespace gpuform::controller
