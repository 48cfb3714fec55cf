// Cuts a sandboxed child off from the host, so that it can run a user's code and leave nothing
// behind.
//
//   - It has its own processes, which all end with it, and its own network, with only a loopback.
//   - It sees the host's files. What it writes goes to overlays in memory. Where an overlay cannot
//     be had, as on NFS, the files are read-only.
//   - Its /dev has no disk, and no GPU but the one that it is given.
//   - It is the first to be killed when memory runs out, and yields the processor.
#pragma once

#include <sys/types.h>

#include "common/status.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

// An empty folder in memory that every user may write, inside the isolation.
inline constexpr char kIsolatedScratch[] = "/dev/shm";

// Forks, and returns only in the child, which is process 1 of the isolation. The parent waits, and
// exits as the child does. `uid` and `gid` will own the folders in Isolation.made. It fails where
// namespaces are not allowed, as in most containers; the process must then run nothing.
Status Isolate(const probe::Isolation& isolation, uid_t uid, gid_t gid);

// These are for that process 1. The first kills all the others. The second does so from now on,
// whenever they are too many or take too much memory, as a module does that loads a model.
void EndIsolatedProcesses();
void LimitIsolatedProcesses();

// Lets this process reach `folders`, and none of their siblings, though their parents are root's
// alone. systemd does the same for a DynamicUser. It needs root.
Status ExposePrivateFolders(const google::protobuf::RepeatedPtrField<std::string>& folders);

}  // namespace gpuform::agent
