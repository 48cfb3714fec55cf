// Works out what each drift breaks, from the status's failed checks and the doctor's findings.
#pragma once

#include <vector>

#include "agent/drift/drift_detail.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// Sets each drift's `consequence`, `breaks`, `affects` and `diagnosed`. It runs the doctor, which
// runs compilers for the managed services. It sends no request to any service.
void AddConsequences(const Records& records, const v1::Report& status,
                     std::vector<DriftDetail>& details);

}  // namespace gpuform::agent
