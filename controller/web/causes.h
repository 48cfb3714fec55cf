// Groups the hosts that are not verified by cause, for the dashboard's "Needs attention" list.
#pragma once

#include <string>
#include <vector>

#include "controller/watch/fleet_source.h"

namespace gpuform::controller {

struct Cause {
  v1::Report::State state = v1::Report::STATE_UNSPECIFIED;
  // Something fails because of it, or will at its next start.
  bool breaks = false;
  std::string summary;
  std::string consequence;
  Strings hosts;
};

// Causes that break something come first, and then those with the most hosts. A host with several
// drifts is listed under each.
std::vector<Cause> CausesOf(const FleetSource& fleet);

}  // namespace gpuform::controller
