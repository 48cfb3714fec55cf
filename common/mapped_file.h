// A file's bytes, mapped for reading.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "common/status.h"

namespace gpuform {

// Copies share one mapping. Any thread may read it.
class MappedFile {
 public:
  // Maps a regular file. An empty file gives empty bytes.
  static StatusOr<MappedFile> Open(const std::string& path);

  // Touching a page raises SIGBUS if the file was truncated since Open, or the disk fails. Outside
  // Read that kills the process, which is acceptable only in a child or for a file that nothing
  // else writes.
  std::string_view bytes() const { return bytes_; }
  // Runs `read`, and survives such a SIGBUS by replacing the mapping with zeros. Returns false if
  // that happened, and what `read` computed must then be discarded.
  [[nodiscard]] bool Read(const std::function<void()>& read) const;

 private:
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
};

}  // namespace gpuform
