// Which CUDA a wheel is built for: "12.8", "13", several as in "12, 13", or "" for none.
#pragma once

#include <set>

#include "common/elf.h"
#include "controller/sources/wheel_archive.h"

namespace gpuform::controller {

struct CudaBuild {
  std::string cuda;
  // A torch that says it has no CUDA.
  bool cpu_only = false;
};

std::set<uint32_t> MajorsIn(const std::string& cuda);
// Those whose libraries it needs.
std::set<uint32_t> MajorsNeededBy(const ElfFile& library);

// What torch and NVIDIA's own packages say of themselves. Unset for any other.
StatusOr<std::optional<CudaBuild>> StatedBuild(const Wheel& wheel, const WheelArchive& archive);
// From a version such as 2.9.1+cu130, or a name such as cupy-cuda12x.
std::string LabelledCuda(const Wheel& wheel);

// From the majors that its libraries need. The label adds the minor, or stands in if they need
// none.
CudaBuild BuildOf(const std::set<uint32_t>& majors, const std::string& label);

// The stated build, else what its libraries need, else its label. It reads no more libraries once
// it has seen the major `expected`, or any if that is 0; so a mismatch is always certain.
StatusOr<CudaBuild> ReadBuild(const Wheel& wheel, const WheelArchive& archive, uint32_t expected,
                              const Cache& cache);

}  // namespace gpuform::controller
