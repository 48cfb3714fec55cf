// Hashes files no faster than a given rate. With no limit it is safe to share between threads.
#pragma once

#include <chrono>
#include <string>
#include <thread>

#include "common/file.h"
#include "common/sha256.h"

namespace gpuform::agent {

class PacedHasher {
 public:
  // 0 is no limit.
  explicit PacedHasher(uint32_t mebibytes_per_second)
      : rate_(uint64_t{mebibytes_per_second} << 20) {}

  // Empty if it cannot be read.
  std::string Hash(const std::string& path) {
    Sha256 hash;
    Pay(kOpeningBytes);
    const Status read = StreamFile(path, [&](std::string_view data) {
      hash.Add(data);
      Pay(data.size());
      return OkStatus();
    });
    return read.ok() ? hash.Finish() : "";
  }

 private:
  // What opening a file costs a disk, in bytes read.
  static constexpr size_t kOpeningBytes = 4096;

  void Pay(size_t bytes) {
    if (rate_ == 0) return;
    // Time that a slow disk took is not made up for.
    due_ = std::max(due_ + std::chrono::nanoseconds(bytes * 1'000'000'000 / rate_),
                    std::chrono::steady_clock::now());
    std::this_thread::sleep_until(due_);
  }

  const uint64_t rate_;
  std::chrono::steady_clock::time_point due_ = std::chrono::steady_clock::now();
};

}  // namespace gpuform::agent
