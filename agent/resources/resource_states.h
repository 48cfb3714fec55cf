// What each resource has learnt and decided while a plan is made. A resource writes only its own
// state, and may read that of the resources above it in the table.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/host/package_manager.h"
#include "agent/resources/driver_state.h"
#include "agent/resources/foreign_part.h"
#include "agent/resources/toolkit_state.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// One Python environment of the stack.
struct EnvironmentState {
  // The stack's entry. Its `pip` is among the wheels if this node keeps it, and is otherwise unset.
  v1::Python spec;
  // The users other than root who may write in `spec.writable`, sorted.
  std::vector<uint32_t> writers;
  // The tree that its path will lead to. Empty for an environment that is as found.
  stored::Tree tree;
  // How `tree` compares with its record. Empty for a tree that this change builds, which is scanned
  // once it is live.
  TreeScan scan;
  bool to_build = false;
  // How the live tree has drifted, if that is the reason for the build.
  std::string repairs;
  // For an environment that is as found: how its packages differ from its pins.
  Strings differences;
};

// One service of the wanted stack, or of the live one.
struct ServiceState {
  v1::Service spec;
  // The unit before the change.
  facts::Subject subject;
  // False for a service that only the live stack has.
  bool stays = true;
  // Its variables only move from its drop-in to a private file, so it needs no restart.
  bool only_migrates = false;
};

// An order for the package manager that was simulated and found harmless.
struct SimulatedOrder {
  PackageOrder order;
  PackageEffects effects;
};

struct PackagesState {
  // The packages that toolkits need, each with a version or "".
  std::map<std::string, std::string> for_toolkits;
  // The packages that compiling needs, each with what needs it.
  std::map<std::string, std::string> for_compiling;
  // Whether the stack cannot work without some of those.
  bool must_compile = false;
  // Whether the change can do without all of `installs`, so that their failure does not stop it.
  bool installs_are_optional = false;
  // Packages are installed before the transaction and removed after it, since it cannot undo them.
  std::vector<SimulatedOrder> installs;
  std::vector<SimulatedOrder> removals;
  // The version of each installed package that the stack names.
  std::map<std::string, std::string> installed;
};

struct HeadersState {
  std::vector<v1::Bridge> bridges;
  // For each toolkit that is to be retired, the bridges that still need it, in words.
  std::map<std::string, Strings> borrowers;
};

// The subject of the checks of the forward-compatibility libraries.
inline constexpr char kCompatSubject[] = "cuda-compat";

// CUDA's forward-compatibility libraries. All is empty unless the driver has `source: compat`.
struct CompatState {
  stored::Tree tree;
  // How `tree` compares with its record. Empty while the tree is still to be built.
  TreeScan scan;
  bool to_build = false;
  // The folder of the libraries, and what they give the loader.
  std::string folder;
  Strings sonames;
};

struct LoaderState {
  // For each soname that gpuform puts in the loader's cache, the file that it must give.
  std::map<std::string, std::string> registered;
  // The sonames that will lead to another file after the change.
  std::vector<v1::Handover> handovers;
  bool runs_ldconfig = false;
  // How the cache differs from `registered`, if no path changes and that alone calls for ldconfig.
  std::string stale_cache;
};

// A resource that must remember something from one hook to the next has a member here.
struct ResourceStates {
  DriverState driver;
  std::vector<ToolkitState> toolkits;
  PackagesState packages;
  HeadersState headers;
  CompatState compat;
  LoaderState loader;
  std::vector<ServiceState> services;
  std::vector<EnvironmentState> environments;
  std::vector<ForeignPart> foreign_parts;
  // The moves of users' files between trees. Their paths are listed only once the new trees are
  // built.
  std::vector<stored::Carry> carries;
  std::vector<stored::Restart> restarts;
  std::vector<stored::CacheSwap> cache_swaps;
};

}  // namespace gpuform::agent
