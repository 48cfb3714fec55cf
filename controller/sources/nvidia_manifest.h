// NVIDIA's redistributable manifests, redistrib_LABEL.json, which CUDA, cuDNN and NCCL all have.
#pragma once

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "controller/sources/source.h"

namespace gpuform::controller {

// The URL of the folder of CUDA's manifests, for a playbook's `mirror`, which may be empty.
std::string CudaFolderOf(const std::string& mirror);

// Reads manifests, and downloads each only once. Safe to call from many threads.
class Manifests {
 public:
  // NotFound if the folder at the URL `folder` has no manifest with that label.
  Status Fetch(const std::string& folder, const std::string& label) {
    return Load(folder, label).status();
  }
  // The component's archives for that CUDA major. There are none if the manifest lacks it.
  StatusOr<ComponentOffer> Find(const std::string& folder, const std::string& label,
                                const Component& component, uint32_t cuda_major);

 private:
  StatusOr<const nlohmann::json*> Load(const std::string& folder, const std::string& label);

  std::mutex mutex_;
  // By URL.
  std::map<std::string, nlohmann::json> manifests_;
};

// Whether a download failed since the file is not there. Object stores answer 403 for that.
inline bool IsNotOnServer(const Status& status) {
  return absl::IsNotFound(status) || absl::IsPermissionDenied(status);
}

}  // namespace gpuform::controller
