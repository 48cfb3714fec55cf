// What each drift breaks, by the status's failed checks and by the doctor.
#pragma once

#include "agent/drift/clues.h"

namespace gpuform::agent {

// Sets each drift's consequence, breaks, affects and diagnosed. It runs compilers for the managed
// services, and sends no request to any.
void AddConsequences(const Records& records, const v1::Report& status, std::vector<Clue>& clues);

}  // namespace gpuform::agent
