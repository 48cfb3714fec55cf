// Lists the files of a toolkit or a Python environment that gpuform did not install, for a
// baseline. It parses files that users can write, so only the sandboxed child may call it.
#pragma once

#include <set>
#include <string>

#include "common/status.h"

namespace gpuform::agent {

// Paths relative to `root`, which must have no link in it. A listed file may be missing.
using RelativePaths = std::set<std::string>;

// The toolkit's headers, libraries and programs. In a conda environment, only those of CUDA.
StatusOr<RelativePaths> ListToolkitFiles(const std::string& root);
// The files that packages own, and any other Python module. Bytecode, and the data and logs that a
// service writes there, are left out.
StatusOr<RelativePaths> ListEnvironmentFiles(const std::string& root);
// The JSON file that conda keeps in conda-meta for each package.
RelativePaths ListCondaRecords(const std::string& root);

}  // namespace gpuform::agent
