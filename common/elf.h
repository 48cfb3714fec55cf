// Reads a 64-bit little-endian ELF file's dynamic section, as the loader does: by its segments.
#pragma once

#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

struct DynamicSection {
  std::string soname;
  Strings needed;
  // DT_RPATH and DT_RUNPATH, split and unexpanded.
  Strings search_paths;
};

// DataLoss for a file that is not such an ELF file, or is cut short. Safe on hostile files.
StatusOr<DynamicSection> ReadDynamicSection(const std::string& path);

}  // namespace gpuform
