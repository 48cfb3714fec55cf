// Reads which toolkits and which torch a node really has, for `status --table` and the dashboard.
// Every status and every drift scan does this, so it reads a few small files and runs nothing.
#pragma once

#include "agent/host/layout.h"
#include "gpuform/v1/report.pb.h"

namespace gpuform::agent {

// Appends the toolkits in /usr/local that `report` lacks, with no source, layout or components.
// Then marks as the default the one that /usr/local/cuda leads to, whatever the stack asks for.
void AddInstalledToolkits(const Layout& layout, v1::Report& report);

// The environment at `path`, with torch as its only package, even if that is built for the CPU. It
// has no package if torch is absent, or if the environment itself is.
v1::FoundEnvironment ReadInstalledTorch(const std::string& path);

}  // namespace gpuform::agent
