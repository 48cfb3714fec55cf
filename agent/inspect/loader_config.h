// Reads what the loader knows now (ld.so.cache) and what ldconfig would read next (ld.so.conf).
#pragma once

#include <map>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

// For each soname, the file that a program of this machine's kind gets. Entries for particular
// processors (hwcaps) are left out.
using LoaderCache = std::map<std::string, std::string>;

// Empty where there is no such file.
StatusOr<LoaderCache> ReadLoaderCache(const std::string& path);

// The folders that ldconfig would scan, in its order. `pending` gives the text of files that are
// about to be written, in place of what is on disk.
Strings ConfiguredFolders(const std::string& conf,
                          const std::map<std::string, std::string>& pending);

}  // namespace gpuform
