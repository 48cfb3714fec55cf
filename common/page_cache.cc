#include "common/page_cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/sha256.h"
#include "common/text.h"

namespace gpuform {
namespace {

// How much is written or read between two looks at the machine's memory.
constexpr uint64_t kWindowBytes = 8 << 20;
// Waiting for the disk after each smaller file would cost far more than its pages are worth.
constexpr uint64_t kSmallFileBytes = 256 << 10;

uint64_t KibibytesIn(std::string_view meminfo, std::string_view field) {
  const size_t start = meminfo.find(field);
  if (start == std::string_view::npos) return 0;
  const std::string_view rest = meminfo.substr(start + field.size());
  return ParseNumber(Trim(rest.substr(0, rest.find("kB")))).value_or(0);
}

bool MachineIsShortOfMemory() { return IsShortOfMemory(ReadTrimmed("/proc/meminfo")); }

// The kernel drops only clean pages, and starts to write the others.
void DropPages(int fd, uint64_t offset, uint64_t length) {
  posix_fadvise(fd, static_cast<off_t>(offset), static_cast<off_t>(length), POSIX_FADV_DONTNEED);
}

}  // namespace

bool IsShortOfMemory(std::string_view meminfo) {
  // Not MemAvailable, which counts the very pages that are to be kept. The margin is well above the
  // watermarks at which the kernel starts to evict.
  constexpr uint64_t kMinFreeKibibytes = 1 << 20;
  const uint64_t total = KibibytesIn(meminfo, "MemTotal:");
  return total != 0 && KibibytesIn(meminfo, "MemFree:") < std::max(kMinFreeKibibytes, total / 32);
}

Status BulkWriter::Write(std::string_view data) {
  RETURN_IF_ERROR(WriteAll(fd_, data, name_));
  written_ += data.size();
  return written_ - submitted_ < kWindowBytes ? OkStatus() : WriteBehind();
}

Status BulkWriter::WriteBehind() {
  const uint64_t start = std::exchange(submitted_, written_);
  // This only starts the writing. An error in it is reported by the sync that follows.
  sync_file_range(fd_, static_cast<off_t>(start), static_cast<off_t>(written_ - start),
                  SYNC_FILE_RANGE_WRITE);
  if (!MachineIsShortOfMemory()) {
    // Only pages that have probably reached the disk, so that nothing is waited for.
    if (kind_ == BulkFile::kUnpacked && start > kWindowBytes)
      DropPages(fd_, 0, start - kWindowBytes);
    return OkStatus();
  }
  // The window before this one is waited for, so that it can be dropped. The kernel reports a
  // failed write once for each open file, so it must not be ignored here.
  if (start != 0 &&
      sync_file_range(fd_, 0, static_cast<off_t>(start), SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
      (errno == EIO || errno == ENOSPC)) {
    return SystemError("cannot write {}", name_);
  }
  DropPages(fd_, 0, 0);
  return OkStatus();
}

Status BulkWriter::Finish() {
  if (written_ < kSmallFileBytes) return OkStatus();
  if (!MachineIsShortOfMemory()) {
    sync_file_range(fd_, static_cast<off_t>(submitted_), 0, SYNC_FILE_RANGE_WRITE);
    return OkStatus();
  }
  if (fdatasync(fd_) != 0) return SystemError("cannot write {}", name_);
  DropPages(fd_, 0, 0);
  return OkStatus();
}

void ReleasePages(int fd, uint64_t offset, uint64_t length) {
  if (MachineIsShortOfMemory()) DropPages(fd, offset, length);
}

void DropArchivePages(const std::string& path) {
  if (const auto file = OpenRegularFile(path); file.ok()) DropPages(file->get(), 0, 0);
}

Status StreamBulkFile(const std::string& path, const ChunkSink& sink) {
  ASSIGN_OR_RETURN(const Fd file, OpenRegularFile(path));
  uint64_t read = 0;
  uint64_t released = 0;
  Status streamed = StreamFile(path, [&](std::string_view chunk) {
    read += chunk.size();
    // From the start, since the kernel keeps a large page that a range covers only in part.
    if (read - released >= kWindowBytes) ReleasePages(file.get(), 0, released = read);
    return sink(chunk);
  });
  if (read >= kSmallFileBytes) ReleasePages(file.get());
  return streamed;
}

StatusOr<std::string> Sha256OfBulkFile(const std::string& path) {
  Sha256 hash;
  RETURN_IF_ERROR(StreamBulkFile(path, [&](std::string_view chunk) {
    hash.Add(chunk);
    return OkStatus();
  }));
  return hash.Finish();
}

}  // namespace gpuform
