// Calls dnf and rpm.
#pragma once

#include "common/process.h"

namespace gpuform::agent {

// The program is looked up on the system's PATH. `variables` are added to its environment.
StatusOr<ProcessResult> CallDnf(Strings arguments, std::chrono::minutes deadline,
                                const Strings& variables = {});

// dnf writes logs, metadata and its history database even for a query, so this sends them to a
// scratch folder. The arguments must have --assumeno, or dnf would trust whichever key a repository
// offers.
StatusOr<ProcessResult> QueryDnf(Strings arguments);

// The error for a call that did not exit with 0.
Error DnfError(const ProcessResult& done);

}  // namespace gpuform::agent
