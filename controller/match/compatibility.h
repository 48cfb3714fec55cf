// Decides whether two wheels work together: one finds every symbol that it needs from the other,
// and both are built for the same CUDA major.
#pragma once

#include "controller/match/wheel_symbols.h"

namespace gpuform::controller {

// One reason why two wheels do not work together.
struct Incompatibility {
  // The name of FindingId::kPythonCuda or FindingId::kAbiSymbol.
  std::string id;
  std::string summary;
  // For a missing symbol: its demangled name, the most similar one that exists, and how they
  // differ. The last two are empty if nothing is similar.
  std::string needs;
  std::string has;
  std::string difference;
};

struct Compatibility {
  // Empty if the wheels are compatible. Checking stops at the first library that would not load.
  std::vector<Incompatibility> incompatibilities;
  // How many symbols one wheel was seen to take from the other.
  size_t symbols = 0;
  // The candidate's CUDA, in the form of CudaBuild::cuda.
  std::string cuda;
};

// Either wheel may be the one that needs the other. `major` is the CUDA that both must be built
// for, or 0 for any.
StatusOr<Compatibility> CheckCompatibility(WheelSymbols& fixed, WheelSymbols& candidate,
                                           uint32_t major);

}  // namespace gpuform::controller
