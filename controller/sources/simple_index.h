// Python's simple repository API, in its JSON and HTML forms, and plain folders of wheels.
#pragma once

#include <string>
#include <vector>

#include "controller/sources/download.h"

namespace gpuform::controller {

struct Wheel {
  // A source archive, in a list that may have them.
  bool is_source() const { return !file.ends_with(".whl"); }

  std::string file;
  std::string version;
  // The file name's last field, such as "manylinux_2_27_x86_64".
  std::string platform_tags;
  Address address;
  // Empty and 0 where the index does not say.
  std::string sha256;
  uint64_t size = 0;
  bool yanked = false;
  // Such as ">=3.10". Empty where the index does not say.
  std::string requires_python;
};

// Fills in what `wheel.file` says, and returns its project. Empty if it is not a package's file.
std::string ReadFileName(Wheel& wheel);

// Empty if the index does not know the project.
StatusOr<std::vector<Wheel>> ListWheels(const Address& index, const std::string& project);
// With source archives too. A `flat` place is one page or folder for all projects.
StatusOr<std::vector<Wheel>> ListFiles(const Address& place, const std::string& project, bool flat);

}  // namespace gpuform::controller
