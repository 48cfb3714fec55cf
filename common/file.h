// Reading and writing files. Errors name the path.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

// Owns a file descriptor.
class Fd {
 public:
  explicit Fd(int fd = -1) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

// Takes the next piece of a stream. An error ends the stream.
using ChunkSink = std::function<Status(std::string_view)>;

// open(2) with O_CLOEXEC.
StatusOr<Fd> OpenFile(const std::string& path, int flags, mode_t mode = 0);
// Refuses anything but a regular file, so that a FIFO cannot hang the caller.
StatusOr<Fd> OpenRegularFile(const std::string& path);
Status WriteAll(int fd, std::string_view data, std::string_view name);
Status StreamFile(const std::string& path, const ChunkSink& sink);
StatusOr<std::string> ReadFile(const std::string& path, size_t limit = size_t{64} << 20);
// What a file of /proc or /sys holds, trimmed. Empty if it cannot be read.
std::string ReadValue(const std::string& path);
// Reads to the end of a pipe or a file.
StatusOr<std::string> ReadAll(int fd, std::string_view name, size_t limit);

// A file that appears at its path whole or not at all. Dropped uncommitted, it leaves nothing.
class PendingFile {
 public:
  static StatusOr<PendingFile> Create(const std::string& path, mode_t mode);
  PendingFile(PendingFile&&) = default;
  PendingFile& operator=(PendingFile&&) = delete;
  ~PendingFile();

  int fd() const { return fd_.get(); }
  Status Write(std::string_view data) { return WriteAll(fd_.get(), data, path_); }
  // After success the file survives a power cut.
  Status Commit();

 private:
  PendingFile(Fd fd, std::string path, std::string temporary)
      : fd_(std::move(fd)), path_(std::move(path)), temporary_(std::move(temporary)) {}
  Fd fd_;
  std::string path_;
  std::string temporary_;
};

// A PendingFile whose process is killed leaves its temporary file. A writer holds a lock on that,
// so no clock is needed to tell whether it lives.
bool IsBeingWritten(const std::string& path);
// The paths of those left in `folder` that were to get a name which matches the shell pattern.
Strings AbandonedFiles(const std::string& folder, const std::string& pattern = "*");

Status WriteFileAtomically(const std::string& path, std::string_view content, mode_t mode = 0644);

}  // namespace gpuform
