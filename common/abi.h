// The ABI detective: for a symbol that no library has, the nearest one that some library does have,
// and how the two differ.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/elf.h"

namespace gpuform {

// As a programmer writes it. Anything that is not a C++ name comes back as it is.
std::string Demangle(std::string_view name);

// The outermost namespace or class of a mangled name, such as "c10". Empty where it has none.
std::string OuterScope(std::string_view name);

struct Relative {
  // Nearest first.
  enum class Kind { kVersion, kStringAbi, kParameters, kRevision, kMoved };

  Kind kind = Kind::kVersion;
  // Its index among the providers.
  size_t provider = 0;
  // Both demangled.
  std::string needs;
  std::string has;
  // A sentence with no full stop: "Parameter 4 differs (int, not unsigned int)".
  std::string difference;
};

// Unset if the symbol is simply gone.
std::optional<Relative> NearestRelative(const ElfSymbol& missing,
                                        const std::vector<const ElfFile*>& providers);

}  // namespace gpuform
