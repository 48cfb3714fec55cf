// Turns a status's drift findings into drifts: what changed, from what to what, and how a playbook
// could say so.
#pragma once

#include <vector>

#include "agent/drift/clue.h"
#include "agent/engine/store.h"
#include "agent/resources/draft.h"

namespace gpuform::agent {

// One for each id and subject that has drifted, but for a loader's cache that only follows its
// entry. It leaves the consequence and noticed_at unset.
std::vector<Clue> FindClues(const Records& records, const Draft& draft, const v1::Report& status);

void ExplainEnvironment(const EnvironmentDraft& environment, Clue& clue);
// For a drop-in with other text than gpuform's.
void ExplainDropIn(const Draft& draft, const std::string& path, const std::string& written,
                   const std::string& now, Clue& clue);

}  // namespace gpuform::agent
