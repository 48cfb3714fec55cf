// Reads the mount table, to keep gpuform from deleting across a mount or changing what other hosts
// share.
#pragma once

#include <string>

#include "common/text.h"

namespace gpuform::agent {

struct MountPoint {
  std::string path;
  std::string type;
  bool is_read_only = false;
};

// The calling thread's mounts, parents first.
std::vector<MountPoint> ListMounts();

// Mount points at or below `folder`, bind mounts included.
Strings MountsWithin(const std::string& folder);

// Says how other hosts may share `path`, or the nearest existing folder above it: "nfs4",
// "fuse.sshfs" or "an NFS export". Empty if they cannot. `own` is a folder that only this host
// uses. Its file system counts as not shared, since a diskless host has even its root on the
// network.
std::string DescribeSharing(const std::string& path, const std::string& own);

// Whether a file system of that type, as the mount table names it, is reached over a network or
// from a hypervisor.
bool IsNetworkFileSystem(const std::string& type);

}  // namespace gpuform::agent
