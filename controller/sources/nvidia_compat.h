// Finds CUDA's forward-compatibility libraries on NVIDIA's server, or on a mirror of it. Below
// compute/, that server has:
//
//   cuda/redist/redistrib_13.1.1.json                   lists them for CUDA 13.1 to 13.3
//   nvidia-driver/redist/redistrib_620.70.06.json       lists them from that driver on
//   nvidia-driver/redist/cuda_compat/PLATFORM/cuda_compat-PLATFORM-615.71.10_cuda13.4-archive.tar.xz
//                                                       in between, with no manifest and no hash
//
// A mirror may keep those places, or have everything in the folder of CUDA's manifests.
#pragma once

#include <vector>

#include "controller/playbook/playbook.h"
#include "controller/sources/cache.h"

namespace gpuform::controller {

// Whether `lock` has an entry for each stack that has `source: compat`.
bool LockCoversCompat(const lock::File& lock, const std::vector<StackSpec>& stacks);
// Adds the entries that it lacks, each with the newest version that fits. InvalidArgument, with the
// versions that there are, if none does.
Status LockCompat(const std::vector<StackSpec>& stacks, const Cache& cache, lock::File& lock);
// Returns where to download an archive that was locked. `mirror` is as in DriverSpec.
StatusOr<Address> LocateCompat(const std::string& mirror, const lock::Artifact& artifact);

}  // namespace gpuform::controller
