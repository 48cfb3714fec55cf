// Strips a library down to its dynamic symbol tables, which are small enough to cache.
#pragma once

#include <string>

#include "common/elf.h"

namespace gpuform::controller {

// Returns an ELF file with no code, in which ElfFile finds the same dependencies, imports and
// exports. A library without section headers is returned whole.
std::string SymbolTablesOf(const ElfFile& library);

}  // namespace gpuform::controller
