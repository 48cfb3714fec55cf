// Reads conda-meta, where conda records each package with its files and its dependencies.
#pragma once

#include "agent/inspect/python_environment.h"

namespace gpuform::agent {

// Fills in `conda_packages`. A record that cannot be read is listed in `unreadable`.
void ReadCondaRecords(PythonEnvironment& environment);

}  // namespace gpuform::agent
