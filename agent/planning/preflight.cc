#include "agent/planning/preflight.h"

#include <sys/statvfs.h>

#include "agent/host/file_system.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Room for the state file, generated files, the loader's cache and the recovery agent.
constexpr uint64_t kSpareBytes = 48 << 20;

// Blobs and trees may be on one file system or on two.
Status CheckSpace(const NodePlan& plan) {
  const PlanNeeds& needs = plan.needs;
  if (needs.disk_bytes == 0) return OkStatus();
  ASSIGN_OR_RETURN(const DiskSpace blobs, DiskSpaceAt(plan.layout().Blobs()));
  ASSIGN_OR_RETURN(const DiskSpace trees, DiskSpaceAt(plan.layout().Trees()));
  const auto check = [](const std::string& where, const DiskSpace& space,
                        uint64_t bytes) -> Status {
    if (space.free_bytes >= bytes + kSpareBytes) return OkStatus();
    return Refused("this change needs {} at {}, and only {} is free",
                   HumanBytes(bytes + kSpareBytes), where, HumanBytes(space.free_bytes))
        .Id(FindingId::kDiskFull)
        .Fix("Free some space there, or list fewer components.");
  };
  if (blobs.device == trees.device) return check(plan.layout().store, trees, needs.disk_bytes);
  RETURN_IF_ERROR(check(plan.layout().state, blobs, needs.transfer_bytes));
  return check(plan.layout().store, trees, needs.disk_bytes - needs.transfer_bytes);
}

// Without this, a change would meet a read-only mount only after it had stopped the services.
Status CheckWritable(const NodePlan& plan) {
  Strings folders;
  if (plan.needs.disk_bytes != 0) folders.push_back(plan.layout().Trees());
  for (const stored::Step& step : plan.path_steps) AddOnce(folders, Parent(step.path()));
  for (std::string& folder : folders) {
    while (!IsFolder(folder) && folder != Parent(folder)) folder = Parent(folder);
    struct statvfs mount{};
    if (statvfs(folder.c_str(), &mount) != 0 || (mount.f_flag & ST_RDONLY) == 0) continue;
    return Refused("this change writes in {}, which is mounted read-only", folder)
        .Id(FindingId::kDiskReadonly)
        .Fix(
            "Mount it read-write. If it was not meant to be read-only, look for disk errors in "
            "`dmesg`.");
  }
  return OkStatus();
}

}  // namespace

Status CheckDisks(const NodePlan& plan) {
  RETURN_IF_ERROR(CheckWritable(plan));
  return CheckSpace(plan);
}

}  // namespace gpuform::agent
