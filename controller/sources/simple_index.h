// Python's simple repository API, in its JSON and HTML forms, and plain folders of wheels.
#pragma once

#include <string>
#include <vector>

#include "controller/sources/download.h"

namespace gpuform::controller {

// A file that an index lists: a wheel or a source archive.
struct Wheel {
  bool is_source() const { return !file.ends_with(".whl"); }

  std::string file;
  std::string version;
  // The file name's last field, such as "manylinux_2_27_x86_64".
  std::string platform_tags;
  Address address;
  // The hash and the size are empty and 0 if the index does not give them.
  std::string sha256;
  uint64_t size = 0;
  bool yanked = false;
  // Such as ">=3.10". Empty where the index does not say.
  std::string requires_python;
  // RFC 3339, in UTC. Empty where the index does not say.
  std::string uploaded;
};

// Sets the version and platform tags from `wheel.file`, and returns the project's normalised name.
// Empty if that is not the name of a wheel or a source archive.
std::string ReadFileName(Wheel& wheel);

// Lists a project's wheels. Empty if the index does not have the project.
StatusOr<std::vector<Wheel>> ListWheels(const Address& index, const std::string& project);
// As ListWheels, but with source archives. With `flat`, `place` is one page or folder that lists
// the files of all projects, as for pip's --find-links.
StatusOr<std::vector<Wheel>> ListFiles(const Address& place, const std::string& project, bool flat);

}  // namespace gpuform::controller
