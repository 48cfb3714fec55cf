// The caches in which frameworks keep what they compile while they run.
#pragma once

#include <vector>

#include "agent/inspect/settings.h"

namespace gpuform::agent {

// Where each framework's cache is for the subject's user and variables, whether or not it exists.
// Only the owner and the folder of each are set.
std::vector<facts::Cache> CacheFolders(const facts::Subject& subject);

// Returns an entry for each toolkit that a cached module was built with, and one for each cache's
// lock files. Only FlashInfer's and torch's caches record their toolkit. `flashinfer_version` is
// empty if it is not installed. A cache that cannot be read adds an unknown check to `unknowns`.
std::vector<facts::Cache> SurveyCaches(const facts::Subject& subject,
                                       const std::string& flashinfer_version, v1::Report& unknowns);

}  // namespace gpuform::agent
