// How a node is watched.
#pragma once

#include <cstdint>

namespace gpuform::agent {

struct WatchOptions {
  // Only the daemon hashes and repairs by itself.
  bool is_daemon = false;
  uint32_t max_watches = 32768;
  // 0 turns each of these three off.
  uint32_t scan_seconds = 600;
  uint32_t hash_seconds = 24 * 3600;
  uint32_t hash_mebibytes = 8;
};

}  // namespace gpuform::agent
