// Reads what the loader knows now (ld.so.cache) and what ldconfig would read next (ld.so.conf).
#pragma once

#include <map>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

#if defined(__x86_64__)
inline constexpr char kMultiarch[] = "x86_64-linux-gnu";
#elif defined(__aarch64__)
inline constexpr char kMultiarch[] = "aarch64-linux-gnu";
#endif

// For each soname, the file that a program of this machine's architecture gets.
using LoaderCache = std::map<std::string, std::string>;

// Parses an ld.so.cache. A missing file is an empty cache; a damaged one is DataLoss. An entry for
// particular processors (hwcaps) counts only if it is in one of `subfolders`, which are best first.
StatusOr<LoaderCache> ReadLoaderCache(const std::string& path, const Strings& subfolders = {});

// Searches `conf` and the files that it includes, and returns the first that lists `folder` under
// any path. Empty if none does.
std::string FindConfListing(const std::string& conf, const std::string& folder);

// The folders that ldconfig would scan, in its order. `pending` gives the text of files that are
// about to be written, in place of what is on disk.
Strings ConfiguredFolders(const std::string& conf,
                          const std::map<std::string, std::string>& pending);

}  // namespace gpuform::agent
