// Reads and sets groups of update-alternatives, through which NVIDIA's packages own
// /usr/local/cuda. A group is named by the path of its record, which is read directly so that
// planning runs no program.
#pragma once

#include <string>

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

using Alternative = stored::Entry::Alternative;

// Whether `path` is in the folder where Debian or Red Hat keeps those records.
bool IsAlternativesRecord(const std::string& path);
// Returns the record of the group that owns `link`, or "" if it is an ordinary link.
std::string AlternativesRecordOf(const Layout& layout, const std::string& link);
// Returns the group's link, its mode and its current choice.
StatusOr<Alternative> ReadAlternative(const std::string& record);

// Makes `to` the group's choice, and registers its target first if need be. The target of `from` is
// unregistered if gpuform had registered it. That takes several commands, so after a failure it may
// be half done. It is safe to repeat.
Status SetAlternative(const std::string& record, const Alternative& from, const Alternative& to);

// Pins /usr/local/cuda and /usr/local/cuda-N to where they lead now. Otherwise the package of a
// newer toolkit would take them over as it installs.
Status PinToolkitLinks(const Layout& layout);

}  // namespace gpuform::agent
