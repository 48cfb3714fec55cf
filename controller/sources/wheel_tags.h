// Which of a project's wheels an interpreter would install.
#pragma once

#include <string>
#include <vector>

#include "controller/sources/simple_index.h"

namespace gpuform::controller {

// The machine and interpreter that a wheel must run on.
struct WheelTarget {
  // "x86_64" or "aarch64".
  std::string machine() const;

  // One of kPlatforms.
  std::string platform;
  // X.Y, of CPython and of glibc.
  std::string python;
  std::string glibc;
};

// The controller's own platform, as one of kPlatforms.
std::string ControllerPlatform();

// Whether the wheel's tags allow it on `target`.
bool IsCompatible(const Wheel& wheel, const WheelTarget& target);
// The most specific compatible wheel, or null. All of `wheels` must be of one version.
const Wheel* BestWheelFor(const std::vector<Wheel>& wheels, const WheelTarget& target);
// The best wheel of each version, newest first, without yanked ones.
std::vector<Wheel> NewestFirst(const std::vector<Wheel>& wheels, const WheelTarget& target);

}  // namespace gpuform::controller
