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

// Receives the next piece of a stream. Returning an error stops the stream with that error.
using ChunkSink = std::function<Status(std::string_view)>;

// open(2) with O_CLOEXEC.
StatusOr<Fd> OpenFile(const std::string& path, int flags, mode_t mode = 0);
// Opens `path` for reading. Refuses anything but a regular file, so a FIFO cannot hang the caller.
StatusOr<Fd> OpenRegularFile(const std::string& path);
// Writes all of `data`, resuming after short writes. `name` is only for the error's message.
Status WriteAll(int fd, std::string_view data, std::string_view name);
// Passes a regular file's contents to `sink`, piece by piece.
Status StreamFile(const std::string& path, const ChunkSink& sink);
// Reads a whole regular file. NotFound if it is missing; an error if it has over `limit` bytes.
StatusOr<std::string> ReadFile(const std::string& path, size_t limit = size_t{64} << 20);
// Reads a small file, such as one in /proc or /sys, and trims it. Empty if it cannot be read.
std::string ReadTrimmed(const std::string& path);
// Reads a pipe or a file to its end. An error if there are over `limit` bytes.
StatusOr<std::string> ReadAll(int fd, std::string_view name, size_t limit);

// Writes a file that appears at its path whole or not at all: the data goes to a temporary file
// beside it, which Commit renames. Destroying it without a Commit removes the temporary file.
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

// Whether a live PendingFile owns the temporary file at `path`. A killed process leaves that file
// behind; a live writer holds a lock on it, so telling them apart needs no clock.
bool IsBeingWritten(const std::string& path);
// Returns the temporary files that killed writers left in `folder`, for the final names that match
// the shell pattern.
Strings AbandonedFiles(const std::string& folder, const std::string& pattern = "*");

// Replaces `path` through a PendingFile. After success the content survives a power cut.
Status WriteFileAtomically(const std::string& path, std::string_view content, mode_t mode = 0644);

}  // namespace gpuform
