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
    // Of its header, and of whatever follows its data.
    uint64_t start = 0;
    uint64_t end = 0;
  };

  // When a wheel is downloaded whole, into the cache.
  struct Policy {
    // Up to this size it is, since that costs less than many requests.
    uint64_t cheap = 0;
    // Above this size it never is, and ResourceExhausted says that it would have to be.
    uint64_t most = UINT64_MAX;
    // It is if the index gives no hash.
    bool needs_hash = true;
  };

  // Fills in the wheel's size and, where it comes to know it, its hash. DataLoss if it is no zip.
  static StatusOr<WheelArchive> Open(Wheel& wheel, const Policy& policy, const Cache& cache);

  const std::vector<Member>& members() const { return members_; }
  // The first whose name matches a shell pattern, or null.
  const Member* Find(const std::string& pattern) const;
  // The shared libraries, cheapest to read first.
  std::vector<Member> Libraries() const;

  Status Stream(const Member& member, const ChunkSink& sink) const;
  StatusOr<std::string> Text(const Member& member) const;
  // `path` appears whole or not at all.
  Status Extract(const Member& member, const std::string& path, mode_t mode = 0644) const;

 private:
  Status Damaged(std::string_view how) const;
  StatusOr<std::string> Bytes(uint64_t offset, uint64_t size) const;
  Status ReadDirectory(uint64_t size);

  std::string name_;
  std::function<Status(uint64_t, uint64_t, const ChunkSink&)> read_;
  std::vector<Member> members_;
};

// Gets a file into the cache and checks it, and fills in its hash and size.
Status FetchWhole(Wheel& wheel, const Cache& cache);

}  // namespace gpuform::controller
