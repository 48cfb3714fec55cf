// Finds what would break if a toolkit went away.
#pragma once

#include "agent/inspect/existing_toolkit.h"

namespace gpuform::agent {

// Whether a file in ld.so.conf.d came with the toolkit X.Y or with NVIDIA's packages.
bool IsNvidiaLoaderConf(const std::string& path, const std::string& version);

// FindToolkitUsers stops at this many.
inline constexpr size_t kMaxToolkitUsers = 1000;

// Returns a sentence for each process, unit, loader entry, link and RUNPATH that refers to the
// toolkit X.Y. References through /usr/local/cuda are left out, since they follow that link.
//
// It searches for links and RUNPATHs in /usr/local, /opt, /srv and /root, in units' programs and
// Python environments, and in whatever is running.
StatusOr<Strings> FindToolkitUsers(const Layout& layout, const std::string& version,
                                   const IsManagedLink& ours);

}  // namespace gpuform::agent
