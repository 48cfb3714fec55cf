// Drops the loader's faults that a subject would never meet. An environment is full of files that
// it never loads, and of libraries that its Python code opens before the loader has to look for
// them.
#pragma once

#include "agent/diagnose/subject_faults.h"

namespace gpuform::agent {

struct LoadsSeen {
  // The files that were loaded by themselves, with or without a fault.
  const Strings& opened;
  // Every file that some attempt has loaded.
  const std::set<const Binary*>& reached;
};

// Leaves in `attempts` only the faults that count. Returns the sonames that are absent but
// optional, sorted.
Strings DropHarmlessFaults(SubjectContext& context, const LoadsSeen& seen,
                           std::vector<LoadAttempt>& attempts);

// How bad a fault of `attempt` can be, which only the model has found. It is an error only if the
// file is sure to be loaded, and the trial does not show otherwise.
Severity WorstSeverityOf(SubjectContext& context, const LoadAttempt& attempt);

}  // namespace gpuform::agent
