// Cuts a library down to what says which symbols it needs and gives.
#pragma once

#include <string>

#include "common/elf.h"

namespace gpuform::controller {

// A file in which ElfFile finds the same libraries, imports and exports, and which has no code.
// A library without section headers cannot be cut, and comes back whole.
std::string SymbolTablesOf(const ElfFile& library);

}  // namespace gpuform::controller
