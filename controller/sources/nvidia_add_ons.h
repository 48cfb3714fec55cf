// Finds cuDNN and NCCL on NVIDIA's server, or on a mirror of it. Below compute/, that server has:
//
//   cuda/redist/redistrib_13.0.1.json
//   cudnn/redist/redistrib_9.14.0.json                          a variant for each CUDA major
//   nccl/redist/redistrib_2.30.7-cuda13.3.json                  only for recent releases
//   redist/nccl/v2.28.9/nccl_2.28.9-1+cuda13.0_x86_64.txz       with no manifest and no hash
//
// A mirror may keep those places, or have everything in the folder of CUDA's manifests.
#pragma once

#include "controller/sources/nvidia_manifest.h"

namespace gpuform::controller {

// Implements Source's method. `cuda_folder` is the URL of the folder of CUDA's manifests.
StatusOr<ComponentOffer> FindNvidiaAddOn(const std::string& cuda_folder, const Component& add_on,
                                         const Version& wanted, const Version& cuda,
                                         Manifests& manifests, const Cache& cache);

// The folders in which the product `name` may be, in the order in which they are tried.
// `cuda_folder` is the last.
Strings FoldersBesideCuda(const std::string& cuda_folder, const std::string& name);
// The address of the archive in the first of those folders that has it.
StatusOr<Address> LocateInFolders(const Strings& folders, const lock::Artifact& artifact);
// The names in a folder. There are none if it is absent, or if its server does not list it.
StatusOr<std::set<std::string>> ListRemoteFolder(const std::string& url);

// A manifest or a tarball, as far as its name tells.
struct AddOnBuild {
  // A manifest's may lack the last field of the add-on's own version.
  Version version;
  // The CUDA X.Y that it was built with. Empty for a manifest with variants.
  Version cuda;
  // Set for a manifest.
  std::string label;
  // Set for a tarball.
  std::string platform;
  // The folder's URL, and the path below it.
  std::string folder;
  std::string file;
};
// Unset for a name that is neither a manifest's nor a tarball's.
std::optional<AddOnBuild> ReadBuildName(const std::string& name);

// The words of a folder's listing that could be files' names. Each kind of server has its own
// markup, so none is assumed.
std::set<std::string> NamesInListing(std::string_view page);

}  // namespace gpuform::controller
