// Reads the specs of the Container Device Interface, by which Podman and Docker give a container
// its GPUs and the driver's libraries. `nvidia-ctk cdi generate` writes them.
#pragma once

#include <vector>

#include "common/text.h"
#include "common/version.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

using CdiSpecs = std::vector<facts::CdiSpec>;

// The folders that an engine reads unless it is told otherwise. A later one overrides an earlier.
inline Strings DefaultCdiFolders() { return {"/etc/cdi", "/run/cdi"}; }

// Whether `device`, as given to --device, is a CDI name of NVIDIA's, such as nvidia.com/gpu=all.
bool IsNvidiaCdiDevice(const std::string& device);

// NVIDIA's specs in `folders`, in order. One that cannot be read counts if its name has "nvidia".
CdiSpecs ReadCdiSpecs(const Strings& folders);

// Finds the spec that an engine takes `name` from. `podman` is that engine's version, or empty for
// Docker or where it is not known.
facts::Container::CdiDevice ResolveCdiDevice(const std::string& name, const CdiSpecs& specs,
                                             const Version& podman);

}  // namespace gpuform::agent
