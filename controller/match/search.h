// Tries the versions of one package against a wheel, newest first. It installs nothing.
#pragma once

#include "controller/match/fit.h"
#include "controller/sources/wheel_finder.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {

struct MatchQuestion {
  // A requirement stands for its newest version.
  PythonRequirement wheel;
  PythonRequirement with;
  WheelTarget target;
  // 0 for any.
  uint32_t cuda_major = 0;
  // How many candidates to try. Those of another CUDA cost nothing, and do not count.
  size_t limit = 0;
  // Go on to large wheels even after one has fitted.
  bool all = false;
};

struct Candidate {
  bool fits() const { return error.ok() && fit.misfits.empty(); }

  Wheel wheel;
  // Why it could not be judged.
  Status error;
  Fit fit;
  // The version of an earlier candidate whose libraries, or whose whole file, are the same bytes.
  std::string same_as;
  bool same_file = false;
};

struct MatchAnswer {
  Wheel wheel;
  std::vector<Candidate> candidates;
  // The versions that were left.
  Strings untried;
};

// InvalidArgument if either package has no wheel for the target.
StatusOr<MatchAnswer> Search(const MatchQuestion& question, WheelFinder& finder,
                             const Cache& cache);

}  // namespace gpuform::controller
