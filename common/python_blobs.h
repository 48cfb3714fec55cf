// The files that a node needs in order to build an environment.
#pragma once

#include <string>
#include <vector>

#include "gpuform/v1/stack.pb.h"

namespace gpuform {

struct PythonBlob {
  // The package and its version, for messages.
  std::string label;
  std::string file_name;
  std::string sha256;
  uint64_t size = 0;
  uint64_t unpacked_size = 0;
};

// Such wheels are sent and unpacked before the others. They are mostly Python source, whose
// compiling keeps a node busy whenever it waits for a large one.
inline bool IsSmallWheel(uint64_t size) { return size < (32 << 20); }

// Its wheels, its installer, and any pip and standalone Python. None if it is as found.
inline std::vector<PythonBlob> BlobsOf(const v1::Python& python) {
  std::vector<PythonBlob> blobs;
  if (python.as_found()) return blobs;
  const auto add = [&](const std::string& name, const auto& file) {
    blobs.push_back({name + " " + file.version(), file.file_name(), file.sha256(), file.size(),
                     file.unpacked_size()});
  };
  for (const v1::Wheel& wheel : python.wheels()) add(wheel.name(), wheel);
  add(python.installer().name(), python.installer());
  if (python.has_pip()) add("pip", python.pip());
  if (python.has_standalone()) add("Python", python.standalone());
  return blobs;
}

}  // namespace gpuform
