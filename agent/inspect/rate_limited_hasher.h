// Hashes files no faster than a given rate, so that a background scan leaves the disk to the
// service. Threads may share it only if it has no limit.
#pragma once

#include <chrono>
#include <string>
#include <thread>

#include "common/file.h"
#include "common/sha256.h"

namespace gpuform::agent {

class RateLimitedHasher {
 public:
  // A rate of 0 means no limit.
  explicit RateLimitedHasher(uint32_t mebibytes_per_second)
      : rate_(uint64_t{mebibytes_per_second} << 20) {}

  // Returns the file's SHA-256, or "" if it cannot be read.
  std::string Hash(const std::string& path) {
    Sha256 hash;
    Throttle(kOpeningBytes);
    const Status read = StreamFile(path, [&](std::string_view data) {
      hash.Add(data);
      Throttle(data.size());
      return OkStatus();
    });
    return read.ok() ? hash.Finish() : "";
  }

 private:
  // Opening a file is charged as reading this much, so that many small files are limited too.
  static constexpr size_t kOpeningBytes = 4096;

  // Sleeps until reading `bytes` more is within the rate.
  void Throttle(size_t bytes) {
    if (rate_ == 0) return;
    // Time lost to a slow disk does not allow a burst later.
    due_ = std::max(due_ + std::chrono::nanoseconds(bytes * 1'000'000'000 / rate_),
                    std::chrono::steady_clock::now());
    std::this_thread::sleep_until(due_);
  }

  const uint64_t rate_;
  std::chrono::steady_clock::time_point due_ = std::chrono::steady_clock::now();
};

}  // namespace gpuform::agent
