// What a plan's steps mean for the units that run from the files which they replace.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

struct Effect {
  // What the unit gets a new one of: "settings", "environment", "toolkit", "libraries" or "caches".
  Strings reasons;
  bool outdates_caches = false;
  // For each path or soname that a run which goes on would be behind on: what is there before the
  // change, as a digest of its entry or the library's path.
  std::map<std::string, std::string> replaced;
};

std::string DigestOf(const stored::Entry& entry);

Effect EffectOn(const NodePlan& plan, const ServiceState& service);

// A process of a unit that neither stack names, which runs from files that the plan replaces.
struct OtherUser {
  std::string unit;
  uint32_t pid = 0;
  Effect effect;
};
// One for each such unit.
std::vector<OtherUser> FindOtherUsers(const NodePlan& plan);

// Refuses a plan that takes an environment from a unit which needs it, and leaves none in its
// place.
Status CheckEnvironmentsStay(const NodePlan& plan, const std::vector<OtherUser>& others);

}  // namespace gpuform::agent
