// Tries the versions of one package against a wheel, newest first. It installs nothing.
#pragma once

#include "controller/match/compatibility.h"
#include "controller/sources/wheel_finder.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {

// What `gpuform match WHEEL --with PACKAGE` asks.
struct MatchRequest {
  // The fixed wheel. A name with a range of versions stands for the newest.
  PythonRequirement wheel;
  // The package whose versions are the candidates.
  PythonRequirement with;
  WheelTarget target;
  // 0 for any.
  uint32_t cuda_major = 0;
  // How many candidates to try. Those of another CUDA cost nothing, and do not count.
  size_t limit = 0;
  // Whether to try large wheels even after a compatible one has been found.
  bool all = false;
};

struct Candidate {
  bool fits() const { return error.ok() && fit.incompatibilities.empty(); }

  Wheel wheel;
  // Set if the candidate could not be checked.
  Status error;
  Compatibility fit;
  // The version of an earlier candidate whose libraries, or whose whole file, are the same bytes.
  std::string same_as;
  bool same_file = false;
};

struct MatchResult {
  Wheel wheel;
  std::vector<Candidate> candidates;
  // The versions that were skipped because of `limit` or their size.
  Strings untried;
};

// InvalidArgument if either package has no wheel for the target.
StatusOr<MatchResult> FindCompatibleVersions(const MatchRequest& request, WheelFinder& finder,
                                             const Cache& cache);

}  // namespace gpuform::controller
