// The mount table.
#pragma once

#include <string>

#include "common/text.h"

namespace gpuform::agent {

// Mount points at or below `folder`, bind mounts included.
Strings MountsWithin(const std::string& folder);

// How other hosts may share `path`, or the nearest folder above it that exists: "nfs4",
// "fuse.sshfs" or "an NFS export". Empty if they do not. The file system that holds `own`, a folder
// that only this host uses, counts as not shared: a diskless host has its root on the network.
std::string SharingOf(const std::string& path, const std::string& own);

// Whether a file system of that type, as the mount table names it, is reached over a network or
// from a hypervisor.
bool IsNetworkFileSystem(const std::string& type);

}  // namespace gpuform::agent
