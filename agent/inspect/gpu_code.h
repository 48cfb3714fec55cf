// Lists the GPU architectures that a library was compiled for, from its .nv_fatbin section.
#pragma once

#include <compare>
#include <set>

#include "common/elf.h"

namespace gpuform::agent {

// The target of one cubin or one piece of PTX.
struct GpuCode {
  friend auto operator<=>(const GpuCode&, const GpuCode&) = default;

  // "sm_90a", or "compute_120 (PTX 9.0)".
  std::string Text() const;
  // Whether a GPU can run it. `driver` is the branch, or 0 if that is not known.
  bool RunsOn(uint32_t gpu, uint32_t driver) const;

  bool is_ptx = false;
  uint32_t capability = 0;
  // 'a' if the code runs only on that capability, 'f' if only on its family, otherwise 0.
  char suffix = 0;
  uint32_t ptx_major = 0;
  uint32_t ptx_minor = 0;
};

// Calls `visit` for each cubin and PTX in `elf`, until it returns false. Reads only their headers.
void ForEachGpuCode(const ElfFile& elf, const std::function<bool(const GpuCode&)>& visit);

}  // namespace gpuform::agent
