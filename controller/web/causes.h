// Why hosts are not verified, with one cause on many hosts told once.
#pragma once

#include <string>
#include <vector>

#include "controller/watch/fleet_source.h"

namespace gpuform::controller {

struct Cause {
  v1::Report::State state = v1::Report::STATE_UNSPECIFIED;
  bool breaks = false;
  std::string summary;
  std::string consequence;
  Strings hosts;
};

// Those that break something come first, and then those with the most hosts. A host with several
// drifts is under each.
std::vector<Cause> CausesOf(const FleetSource& fleet);

}  // namespace gpuform::controller
