// The settings of the drift watch. The daemon takes them from the flags of `gpuform-agent serve`.
#pragma once

#include <cstdint>

namespace gpuform::agent {

struct WatchOptions {
  // Only the daemon runs hash scans and repairs by itself.
  bool is_daemon = false;
  // The most folders to watch with inotify.
  uint32_t max_watches = 32768;
  // The time between full scans that no write prompted. 0 means that there are none.
  uint32_t scan_seconds = 600;
  // The time between scans that hash every file. 0 means that there are none.
  uint32_t hash_seconds = 24 * 3600;
  // How much a hash scan reads in a second. 0 means no limit.
  uint32_t hash_mebibytes = 8;
};

}  // namespace gpuform::agent
