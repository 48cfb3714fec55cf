#include "agent/driver/holders.h"

#include "agent/host/machine.h"
#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

bool HasDriverDevice(uint32_t pid) {
  const auto is_device = [](const std::string& descriptor) {
    const std::string path = ReadLink(descriptor).value_or("");
    return path.starts_with("/dev/nvidia") || path == "/dev/gdrdrv";
  };
  return Any(Glob(Format("/proc/{}/fd/*", pid)), is_device) ||
         StrContains(ReadFile(Format("/proc/{}/maps", pid)).value_or(""), " /dev/nvidia");
}

}  // namespace

std::vector<RunningProcess> FindDriverHolders() {
  std::vector<RunningProcess> holders = ListProcesses();
  std::erase_if(holders, [](const RunningProcess& one) { return !HasDriverDevice(one.pid); });
  return holders;
}

std::string DescribeHolder(const RunningProcess& holder) {
  return ProcessName(holder.pid) + (holder.unit.empty() ? "" : " of " + holder.unit);
}

}  // namespace gpuform::agent
