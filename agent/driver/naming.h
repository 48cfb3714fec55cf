// The names under which distributions and NVIDIA's repositories package a driver. Pure.
#pragma once

#include <map>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// The versions that can be installed, by the package's name.
using OfferedPackages = std::map<std::string, Strings>;

// "580.95.05" for the package version "3:580.95.05-1.el9". Empty if that is no driver's version.
std::string DriverVersionIn(const std::string& package_version);

// Whether the package is NVIDIA's and goes with a driver, though perhaps at a version of its own.
bool GoesWithDriver(const std::string& name);
// Whether it belongs to one version or branch of the driver.
bool IsTiedToDriver(const std::string& name, const std::string& version);
// Whether it holds the kernel modules, as source or compiled.
bool HoldsModules(const std::string& name);
bool HoldsLibcuda(const std::string& name);

// What is known of a host when its driver's packages are chosen.
struct DriverWish {
  bool is_rpm = false;
  // A branch or a full version.
  std::string version;
  bool proprietary = false;
  bool needs_fabric_manager = false;
  // The subnet manager of the NVSwitches of B200 and later.
  bool needs_nvlsm = false;
  // The version of each installed package.
  std::map<std::string, std::string> installed;
  // The running kernel and the next boot's.
  Strings kernels;
};

// One request to apt or dnf.
struct DriverOrder {
  // An empty version leaves the choice to the package manager.
  std::map<std::string, std::string> installs;
  Strings removals;
};

// The names to ask the repositories about, for the two functions below.
Strings CandidatePackages(const DriverWish& wish);

// The full versions that fit the wish and that some naming scheme offers whole, newest first.
Strings OfferedDrivers(const DriverWish& wish, const OfferedPackages& offered);

// The packages of `wish.version`, which must be a full version. Each installed package of the old
// driver is replaced by its successor, or removed if it has none. An error has the id
// driver.unavailable, and no fix.
StatusOr<DriverOrder> ChooseDriverPackages(const DriverWish& wish, const OfferedPackages& offered);

// Ubuntu's compiled modules are each for one kernel and one version of the driver. While the driver
// is held, a new kernel would come without them. Given the driver's packages, this names the
// packages that bring new kernels.
Strings KernelsToHold(const Strings& driver_packages);
// The package with those modules for another kernel. Empty if the driver's modules are not such.
std::string PrecompiledModulesFor(const Strings& driver_packages, const std::string& kernel);

// Whether the installed packages are that driver already, and nothing of another.
bool IsDriverInstalled(const DriverWish& wish);

}  // namespace gpuform::agent
