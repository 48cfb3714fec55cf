// Saves files of the system in an archive, with their owners and modes, and puts them back.
#pragma once

#include <string>
#include <vector>

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

struct ArchiveMember {
  // A file, a link or a folder. A folder's contents are members of their own.
  std::string source;
  std::string name;
};

// Both are forms that dpkg reads.
enum class ArchiveFormat { kTar, kAr };

Status WriteArchive(const std::string& path, ArchiveFormat format,
                    const std::vector<ArchiveMember>& members);

// `folder` and all that is below it, parents first. Empty if it does not exist.
Strings PathsBelow(const std::string& folder);

// Writes a tar archive of the absolute `paths`.
Status ArchivePaths(const std::string& archive_path, const Strings& paths);
// The same, as a blob. Returns its name.
StatusOr<std::string> KeepPaths(const Layout& layout, const Strings& paths);
// Puts back what such a blob holds, over whatever is there. It syncs nothing.
Status RestorePaths(const Layout& layout, const std::string& sha256);

// Copies a file into the blobs, durably, and returns its name there.
StatusOr<std::string> KeepAsBlob(const Layout& layout, const std::string& path);

// A temporary folder for large files. The next change deletes one that a killed agent has left.
std::string DriverScratchParent(const Layout& layout);

}  // namespace gpuform::agent
