// Compares what packages declare that they require with what is installed.
#pragma once

#include "agent/inspect/python_environment.h"

namespace gpuform::agent {

// It points into the environment that it was found in.
struct UnmetRequirement {
  // As in "transformers 4.57.1 requires tokenizers>=0.22.0, and it is 0.20.3".
  std::string Text() const;
  // What to install, as in "tokenizers>=0.22.0".
  std::string Wanted() const { return requirement->name + requirement->specifier; }

  const Distribution* requirer;
  const Requirement* requirement;
  // Null if it is not installed.
  const Distribution* installed;
  // If it is not, the same library's wheel for another CUDA major, or null.
  const Distribution* substitute = nullptr;
  // A finding about a failure names it as the cause, so it needs none of its own.
  bool is_reported = false;
};

// No installer records which extras were asked for. So a requirement under an extra counts if
// another package asks for that extra, or if it is of a CUDA library that is installed for another
// CUDA major. One that is too old counts for a framework or a server, whose extra only says where
// its CUDA comes from. Other packages' extras are features, which may be unused.
std::vector<UnmetRequirement> FindUnmetRequirements(const PythonEnvironment& python);

}  // namespace gpuform::agent
