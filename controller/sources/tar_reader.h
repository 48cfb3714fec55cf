// Reads a tar archive from front to back, plain or compressed with gzip, zstd, xz or bzip2. It only
// reads: what a member's name means is for the caller to judge. Damage gives DataLoss.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/file.h"

struct archive;

namespace gpuform::controller {

class TarReader {
 public:
  enum class Kind { kFile, kFolder, kLink, kHardLink, kOther };
  struct Member {
    std::string name;
    Kind kind = Kind::kOther;
    // The target of a symbolic or hard link.
    std::string target;
    uint64_t size = 0;
    bool executable = false;
  };
  // Returns the next bytes, which must stay valid until the next call. Empty at the end.
  using Input = std::function<StatusOr<std::string_view>()>;

  // `fd` must outlive the reader. Data that is not asked for is skipped by seeking.
  explicit TarReader(int fd);
  explicit TarReader(Input input);
  TarReader(const TarReader&) = delete;
  TarReader& operator=(const TarReader&) = delete;

  // Moves to the next member. Unset at the end of the archive.
  StatusOr<std::optional<Member>> Next();
  // These read the data of the current member.
  Status Stream(const ChunkSink& sink);
  StatusOr<std::string> ReadAll(size_t limit);

  bool compressed() const;
  // The offset in the uncompressed archive. After Next, it is where the member's data starts.
  uint64_t position() const;
  // After the end: whether the archive had its closing blocks, or just stopped.
  bool closed() const;

 private:
  TarReader();
  Status Damaged() const;

  Input input_;
  Status input_error_;
  bool opened_ = false;
  std::string buffer_ = std::string(size_t{256} << 10, '\0');
  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace gpuform::controller
