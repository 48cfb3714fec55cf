#include "agent/resources/folder_sync.h"

#include <set>

#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {

Status SyncFolders(const Strings& folders) {
  std::set<std::string> synced;
  for (std::string folder : folders) {
    while (!IsFolder(folder)) folder = Parent(folder);
    if (!synced.insert(folder).second) continue;
    // Root has written nothing in a folder that it cannot open, such as a home on NFS.
    Status done = SyncFolder(folder);
    if (!done.ok() && !absl::IsPermissionDenied(done)) return done;
  }
  return OkStatus();
}

}  // namespace gpuform::agent
