#include "common/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "common/folder.h"
#include "common/text.h"

namespace gpuform {
namespace {

Status StreamFd(int fd, std::string_view name, const ChunkSink& sink) {
  // Left uninitialised: most files are far smaller.
  constexpr size_t kBufferBytes = 256 << 10;
  const auto buffer = std::make_unique_for_overwrite<std::array<char, kBufferBytes>>();
  while (true) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer->data(), buffer->size()));
    if (got < 0) return SystemError("cannot read {}", name);
    if (got == 0) return OkStatus();
    RETURN_IF_ERROR(sink({buffer->data(), static_cast<size_t>(got)}));
  }
}

}  // namespace

Fd::~Fd() {
  if (valid()) close(fd_);
}

StatusOr<Fd> OpenFile(const std::string& path, int flags, mode_t mode) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd.valid()) return SystemError("cannot open {}", path);
  return fd;
}

StatusOr<Fd> OpenRegularFile(const std::string& path) {
  // Check the type through O_PATH first: a device, such as a watchdog, may act on merely being
  // opened.
  ASSIGN_OR_RETURN(const Fd path_fd, OpenFile(path, O_PATH));
  struct stat info{};
  if (fstat(path_fd.get(), &info) != 0) return SystemError("cannot examine {}", path);
  if (!S_ISREG(info.st_mode)) return Failed("{} is not a regular file", path);
  // Reopen through /proc, since the name may lead elsewhere by now. Without /proc the name must do.
  constexpr int kFlags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  Fd fd(open(Format("/proc/self/fd/{}", path_fd.get()).c_str(), kFlags));
  if (!fd.valid() && errno == ENOENT) return OpenFile(path, kFlags);
  if (!fd.valid()) return SystemError("cannot open {}", path);
  return fd;
}

Status WriteAll(int fd, std::string_view data, std::string_view name) {
  while (!data.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(fd, data.data(), data.size()));
    if (written < 0) return SystemError("cannot write {}", name);
    data.remove_prefix(written);
  }
  return OkStatus();
}

Status StreamFile(const std::string& path, const ChunkSink& sink) {
  ASSIGN_OR_RETURN(const Fd fd, OpenRegularFile(path));
  return StreamFd(fd.get(), path, sink);
}

std::string ReadTrimmed(const std::string& path) {
  return std::string(Trim(ReadFile(path).value_or("")));
}

StatusOr<std::string> ReadAll(int fd, std::string_view name, size_t limit) {
  std::string content;
  RETURN_IF_ERROR(StreamFd(fd, name, [&](std::string_view chunk) -> Status {
    if (content.size() + chunk.size() > limit) {
      return Failed("{} is larger than the limit of {}", name, HumanBytes(limit));
    }
    content += chunk;
    return OkStatus();
  }));
  return content;
}

StatusOr<std::string> ReadFile(const std::string& path, size_t limit) {
  ASSIGN_OR_RETURN(const Fd fd, OpenRegularFile(path));
  return ReadAll(fd.get(), path, limit);
}

StatusOr<PendingFile> PendingFile::Create(const std::string& path, mode_t mode) {
  std::string temporary = Format("{}/.{}.partial-XXXXXX", Parent(path), BaseName(path));
  Fd fd(mkostemp(temporary.data(), O_CLOEXEC));
  if (!fd.valid()) return SystemError("cannot write {}", path);
  PendingFile file(std::move(fd), path, temporary);
  // The lock tells AbandonedFiles that the writer is alive. Some file systems have no locks, so a
  // failure is ignored.
  flock(file.fd(), LOCK_EX);
  if (fchmod(file.fd(), mode) != 0) return SystemError("cannot set the mode of {}", path);
  return file;
}

PendingFile::~PendingFile() {
  if (fd_.valid()) unlink(temporary_.c_str());
}

Status PendingFile::Commit() {
  if (fsync(fd_.get()) != 0) return SystemError("cannot write {}", path_);
  RETURN_IF_ERROR(Rename(temporary_, path_));
  fd_ = Fd();
  return OkStatus();
}

bool IsBeingWritten(const std::string& path) {
  const auto fd = OpenFile(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
  return fd.ok() && flock(fd->get(), LOCK_SH | LOCK_NB) != 0;
}

Strings AbandonedFiles(const std::string& folder, const std::string& pattern) {
  Strings paths;
  for (const std::string& name : ListFolder(folder).value_or(Strings())) {
    const std::string path = Format("{}/{}", folder, name);
    if (GlobMatches("." + pattern + ".partial-??????", name) && !IsBeingWritten(path))
      paths.push_back(path);
  }
  return paths;
}

Status WriteFileAtomically(const std::string& path, std::string_view content, mode_t mode) {
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(path, mode));
  RETURN_IF_ERROR(file.Write(content));
  return file.Commit();
}

}  // namespace gpuform
