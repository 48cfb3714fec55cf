// Finds out which CUDA a wheel is built for.
#pragma once

#include <set>

#include "common/elf.h"
#include "controller/sources/wheel_archive.h"

namespace gpuform::controller {

struct CudaBuild {
  // "12.8", "13", several majors as in "12, 13", or "" if the wheel does not use CUDA.
  std::string cuda;
  // A torch that says it has no CUDA.
  bool cpu_only = false;
};

// The majors in a CudaBuild's `cuda`.
std::set<uint32_t> MajorsIn(const std::string& cuda);
// The CUDA majors of the sonames that `library` needs.
std::set<uint32_t> MajorsNeededBy(const ElfFile& library);

// The build that torch and NVIDIA's own packages declare in their files. Unset for other packages.
StatusOr<std::optional<CudaBuild>> StatedBuild(const Wheel& wheel, const WheelArchive& archive);
// The CUDA in a version such as 2.9.1+cu130, or in a name such as cupy-cuda12x. Empty if none.
std::string LabelledCuda(const Wheel& wheel);

// Combines the majors that a wheel's libraries need with its label. The label is used if it agrees,
// since it may have the minor, or if the libraries need no CUDA.
CudaBuild BuildOf(const std::set<uint32_t>& majors, const std::string& label);

// Returns the stated build, else what the libraries need, else the label. It stops reading large
// libraries once it has seen the major `expected`, or any major if that is 0. So a result without
// `expected` is certain.
StatusOr<CudaBuild> ReadBuild(const Wheel& wheel, const WheelArchive& archive, uint32_t expected,
                              const Cache& cache);

}  // namespace gpuform::controller
