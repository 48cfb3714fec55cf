// Python's simple repository API, in its JSON and HTML forms, and plain folders of wheels.
#pragma once

#include <string>
#include <vector>

#include "controller/sources/download.h"

namespace gpuform {

struct Wheel {
  std::string file;
  std::string version;
  // The file name's last field, such as "manylinux_2_27_x86_64".
  std::string platform_tags;
  Address address;
  // Empty and 0 where the index does not say.
  std::string sha256;
  uint64_t size = 0;
  bool yanked = false;
};

// Lower case, with hyphens.
std::string NormalizeProject(const std::string& name);

// Empty if the index does not know the project.
StatusOr<std::vector<Wheel>> ListWheels(const Address& index, const std::string& project);

}  // namespace gpuform
