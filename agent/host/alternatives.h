// update-alternatives, through which NVIDIA's packages own /usr/local/cuda. A group is named by
// the path of its record, which is read directly so that a plan runs no program.
#pragma once

#include <string>

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

using Alternative = stored::Entry::Alternative;

bool IsAlternativesRecord(const std::string& path);
// The record of the group that owns `link`, or "".
std::string AlternativesRecordOf(const Layout& layout, const std::string& link);
StatusOr<Alternative> ReadAlternative(const std::string& record);

// Registers the target if it must, and withdraws the old one if gpuform had registered that.
Status Choose(const std::string& record, const Alternative& from, const Alternative& to);

// Fixes /usr/local/cuda and /usr/local/cuda-N where they lead now. Otherwise a newer toolkit's
// package would take them over as it installs.
Status PinToolkitLinks(const Layout& layout);

}  // namespace gpuform::agent
