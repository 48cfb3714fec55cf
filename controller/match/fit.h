// Whether two wheels fit: one of them takes symbols from the other, and both are for one CUDA.
#pragma once

#include "controller/match/wheel_symbols.h"

namespace gpuform::controller {

struct Misfit {
  // "python.cuda" or "abi.symbol".
  std::string id;
  std::string summary;
  // For a symbol, demangled. The last two are empty where it is simply gone.
  std::string needs;
  std::string has;
  std::string difference;
};

struct Fit {
  // Empty if they fit. It stops at the first library that would not load.
  std::vector<Misfit> misfits;
  // How many symbols the one was seen to take from the other.
  size_t symbols = 0;
  // The candidate's, as CudaBuild has it.
  std::string cuda;
};

// Either may be the one that needs the other. `major` is the CUDA that both must be for, or 0.
StatusOr<Fit> Judge(WheelSymbols& fixed, WheelSymbols& candidate, uint32_t major);

}  // namespace gpuform::controller
