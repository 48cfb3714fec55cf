// Reads single files out of a wheel that is on the disk, or on a server that gives ranges. Each is
// checked by its CRC. Immutable once opened; safe to share between threads.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "controller/sources/cache.h"
#include "controller/sources/simple_index.h"

namespace gpuform::controller {

class WheelArchive {
 public:
  struct Member {
    bool is_library() const;

    std::string name;
    uint64_t size = 0;
    uint64_t packed_size = 0;
    uint32_t crc = 0;
    uint16_t method = 0;
    // The offsets of the member's local header, and of whatever follows its data.
    uint64_t start = 0;
    uint64_t end = 0;
  };

  // Decides whether a remote wheel is downloaded into the cache, or read by ranges.
  struct Policy {
    // A wheel up to this size is always downloaded, which costs less than many requests.
    uint64_t always_download_bytes = 0;
    // A wheel over this size is never downloaded. If it would have to be, Open says
    // ResourceExhausted.
    uint64_t max_download_bytes = UINT64_MAX;
    // Whether to download a wheel to compute its hash, if the index gives none.
    bool needs_hash = true;
  };

  // Reads the wheel's list of files. Fills in its size and, if it was downloaded or is local, its
  // hash. DataLoss if it is not a valid wheel.
  static StatusOr<WheelArchive> Open(Wheel& wheel, const Policy& policy, const Cache& cache);

  const std::vector<Member>& members() const { return members_; }
  // The first whose name matches a shell pattern, or null.
  const Member* Find(const std::string& pattern) const;
  // The shared libraries, cheapest to read first.
  std::vector<Member> Libraries() const;

  Status Stream(const Member& member, const ChunkSink& sink) const;
  StatusOr<std::string> Text(const Member& member) const;
  // Writes a member to `path`, atomically.
  Status Extract(const Member& member, const std::string& path, mode_t mode = 0644) const;

 private:
  Status Damaged(std::string_view how) const;
  StatusOr<std::string> ReadBytes(uint64_t offset, uint64_t size) const;
  Status ReadDirectory(uint64_t size);

  std::string name_;
  std::function<Status(uint64_t, uint64_t, const ChunkSink&)> read_;
  std::vector<Member> members_;
};

// Gets a file into the cache and checks it, and fills in its hash and size.
Status FetchWhole(Wheel& wheel, const Cache& cache);

}  // namespace gpuform::controller
