// Explains a missing symbol: finds the most similar symbol that some library does export, and says
// how the two differ. The doctor and `gpuform match` both use it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/elf.h"

namespace gpuform {

// Returns a mangled C++ name as a programmer would write it. Any other name is returned unchanged.
std::string Demangle(std::string_view name);

// The outermost namespace or class of a mangled name, such as "c10". Empty where it has none.
std::string OuterScope(std::string_view name);

// An exported symbol that resembles a missing one.
struct SimilarSymbol {
  // How it differs, from the smallest difference to the largest: only in its symbol version, in
  // libstdc++'s string ABI, in its parameters, in a suffix such as _v2, or in its namespace or
  // class.
  enum class Kind { kVersion, kStringAbi, kParameters, kRevision, kMoved };

  Kind kind = Kind::kVersion;
  // The index in `providers` of the library that exports it.
  size_t provider = 0;
  // The missing symbol and the similar one, both demangled.
  std::string needs;
  std::string has;
  // A sentence with no full stop: "Parameter 4 differs (int, not unsigned int)".
  std::string difference;
};

// Searches the exports of `providers`. Returns nothing if none of them resembles `missing`.
std::optional<SimilarSymbol> FindSimilarSymbol(const ElfSymbol& missing,
                                               const std::vector<const ElfFile*>& providers);

}  // namespace gpuform
