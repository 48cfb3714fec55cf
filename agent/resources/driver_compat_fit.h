// Decides whether CUDA's forward-compatibility libraries work on a host, by their own note.
#pragma once

#include <string>

#include "common/status.h"
#include "gpuform/internal/probe.pb.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

// driver.compat, with the cause and its fix, unless the note lists the host's driver and the brands
// of its GPUs, and the libraries are newer than that driver. `version` is the libraries'.
Status CheckCompatFits(const std::string& version, const v1::CompatNote& note,
                       const probe::Gpus& host);

}  // namespace gpuform::agent
