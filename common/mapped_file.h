// A file's bytes, mapped for reading.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "common/status.h"

namespace gpuform {

class MappedFile {
 public:
  static StatusOr<MappedFile> Open(const std::string& path);

  // Outside `Read`, touching a part that was cut off meanwhile, or that the disk cannot give, ends
  // the process. That suits only a child, or a file of the process's own.
  std::string_view bytes() const { return bytes_; }
  // Runs `read` with zeros in place of such a part. False if it met one.
  [[nodiscard]] bool Read(const std::function<void()>& read) const;

 private:
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
};

}  // namespace gpuform
