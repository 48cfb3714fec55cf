// The caches in which frameworks keep what they compile while they run.
#pragma once

#include <vector>

#include "agent/inspect/settings.h"

namespace gpuform::agent {

// Each with its owner and folder, as the subject's user and variables place it, whether or not it
// exists.
std::vector<facts::Cache> CacheFolders(const facts::Subject& subject);

// An entry for each toolkit that some module in those caches was built with, and the locks there.
// Only FlashInfer's and torch's caches record that. `flashinfer` is the installed version.
std::vector<facts::Cache> SurveyCaches(const facts::Subject& subject, const std::string& flashinfer,
                                       v1::Report& unknowns);

}  // namespace gpuform::agent
