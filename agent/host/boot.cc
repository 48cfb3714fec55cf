#include "agent/host/boot.h"

#include <fcntl.h>

#include <ctime>

#include "common/file.h"

namespace gpuform::agent {

std::string BootId(const Layout& layout) {
  return ReadTrimmed(layout.root + "/proc/sys/kernel/random/boot_id");
}

std::chrono::seconds Uptime() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec);
}

std::string KernelRelease(const Layout& layout) {
  return ReadTrimmed(layout.root + "/proc/sys/kernel/osrelease");
}

Status WriteKernelSetting(const std::string& path, const std::string& value) {
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_TRUNC));
  return WriteAll(file.get(), value, path);
}

}  // namespace gpuform::agent
