// Which of a project's wheels an interpreter would install.
#pragma once

#include <string>
#include <vector>

#include "controller/sources/simple_index.h"

namespace gpuform::controller {

struct WheelTarget {
  // "x86_64" or "aarch64".
  std::string machine() const;

  // One of kPlatforms.
  std::string platform;
  // X.Y, of CPython and of glibc.
  std::string python;
  std::string glibc;
};

// The controller's own.
std::string OwnPlatform();

bool Suits(const Wheel& wheel, const WheelTarget& target);
// The most specific of those that suit, or null. They must be of one version.
const Wheel* BestFor(const std::vector<Wheel>& wheels, const WheelTarget& target);
// The best of each version, newest first, without those that are yanked.
std::vector<Wheel> NewestFirst(const std::vector<Wheel>& wheels, const WheelTarget& target);

}  // namespace gpuform::controller
