// Lists the files that make up a toolkit or a Python environment which something else installed.
// It parses files that users can write, so only the sandboxed child may call it.
#pragma once

#include <set>
#include <string>

#include "common/status.h"

namespace gpuform::agent {

// Paths below the root, which must have no link in it. Some of them may not exist.
using RelativePaths = std::set<std::string>;

// Its headers, libraries and programs. In a conda environment, only CUDA's.
StatusOr<RelativePaths> ListToolkitFiles(const std::string& root);
// What its packages own and any other module, but no bytecode. So the data and the logs that a
// service writes there are left out.
StatusOr<RelativePaths> ListEnvironmentFiles(const std::string& root);
// conda-meta's file for each package.
RelativePaths ListCondaRecords(const std::string& root);

}  // namespace gpuform::agent
