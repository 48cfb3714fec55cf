// Finds what would break if a toolkit went away.
#pragma once

#include "agent/inspect/existing_toolkit.h"

namespace gpuform::agent {

// Whether a file in ld.so.conf.d came with the toolkit X.Y or with NVIDIA's packages.
bool IsNvidiasLoaderConf(const std::string& path, const std::string& version);

// It looks no further once it has found so many.
inline constexpr size_t kMaxToolkitUsers = 1000;

// A sentence for each process, unit, loader entry, link and RUNPATH that leads into the toolkit
// X.Y. What goes through /usr/local/cuda is left out, since it follows that link.
//
// Links and RUNPATHs are looked for in /usr/local, /opt, /srv and /root, in units' programs and
// Python environments, and in whatever is running.
StatusOr<Strings> FindToolkitUsers(const Layout& layout, const std::string& version,
                                   const IsOurs& ours);

}  // namespace gpuform::agent
