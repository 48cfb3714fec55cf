// Moves gigabytes through the page cache without pushing out what is there, such as the weights of
// a model that is being served. Pages that someone may soon read are dropped only while the machine
// is short of free memory. The bulk of an unpacked file always is: a program maps little of a large
// library, and a page that has just been freed is quicker to fill than one that has lain unused.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/file.h"

namespace gpuform {

// Whether the kernel would soon have to evict something to cache more, by the text of
// /proc/meminfo.
bool IsShortOfMemory(std::string_view meminfo);

enum class BulkFile {
  // It is about to be read whole.
  kArchive,
  kUnpacked,
};

// Appends to a file. It sends the data to the disk as it goes, so that a later sync
// is short and does not flood the disk's queue. A small file costs no more than with WriteAll.
class BulkWriter {
 public:
  // `fd` must stay open, and be at the end of the file's `size` bytes. `name` is only for errors.
  BulkWriter(int fd, std::string name, BulkFile kind, uint64_t size = 0)
      : fd_(fd), name_(std::move(name)), kind_(kind), written_(size) {}

  Status Write(std::string_view data);
  // Call it after the last Write. The file is durable only after a sync.
  Status Finish();

 private:
  Status WriteBehind();

  int fd_;
  std::string name_;
  BulkFile kind_;
  uint64_t written_;
  // The bytes that are on their way to the disk, or there.
  uint64_t submitted_ = 0;
};

// Drops a range that has been read from the page cache, if memory is short. A `length` of 0 means
// to the file's end. Pages that some process has mapped stay.
void ReleasePages(int fd, uint64_t offset = 0, uint64_t length = 0);

// Drops an archive from the page cache, once it has been unpacked.
void DropArchivePages(const std::string& path);

// StreamFile and Sha256OfFile, with ReleasePages behind them.
Status StreamBulkFile(const std::string& path, const ChunkSink& sink);
StatusOr<std::string> Sha256OfBulkFile(const std::string& path);

}  // namespace gpuform
