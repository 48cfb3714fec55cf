// What a plan's steps mean for the units that run from the files which they replace.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// What a change can replace under a running unit. Users read these words, and stored::StaleRun
// keeps them, so they must never change.
inline constexpr char kNewSettings[] = "settings";
inline constexpr char kNewEnvironment[] = "environment";
inline constexpr char kNewToolkit[] = "toolkit";
inline constexpr char kNewLibraries[] = "libraries";
inline constexpr char kNewCaches[] = "caches";
inline constexpr char kNewDriver[] = "driver";

struct UnitImpact {
  bool ChangesOnlySettings() const { return reasons == Strings{kNewSettings}; }

  // Some of the constants above. Empty if the change does not affect the unit.
  Strings reasons;
  // Whether the unit's JIT caches were compiled for a stack that it will no longer have.
  bool outdates_caches = false;
  // What the unit would go on using if it were not restarted: each replaced path with the digest
  // of its old entry, and each soname with its old file.
  std::map<std::string, std::string> replaced;
};

// The form in which UnitImpact::replaced and stored::StaleRun hold an entry.
std::string DigestOfEntry(const stored::Entry& entry);

// The path steps and the loader's handovers must be known.
UnitImpact ImpactOn(const NodePlan& plan, const ServiceState& service);

// A unit that neither stack names, with a process of it that runs from files which the plan
// replaces.
struct UnmanagedUnit {
  std::string unit;
  uint32_t pid = 0;
  UnitImpact impact;
};
std::vector<UnmanagedUnit> FindAffectedUnmanagedUnits(const NodePlan& plan);

// Refuses a plan that takes an environment from a unit which needs it, and leaves none in its
// place.
Status CheckEnvironmentsStay(const NodePlan& plan, const std::vector<UnmanagedUnit>& others);

}  // namespace gpuform::agent
