// Chooses the user that a sandboxed child runs as, and drops the child's privileges to that user's.
//
// A job for a user's service or process runs as that user. For root's, it depends on the files:
//   - If another user owns one of them or a folder above it, the child runs as that user.
//   - If it is isolated, and they are a service's of root or only root can reach them, it runs as
//     uid 0 with no capabilities.
//   - If it must execute them and the user `nobody` can reach them, it runs as `nobody`.
//   - Otherwise it runs as uid 0 with no capabilities. It then executes them only if no other user
//     can write any file below them, or any file that a link there leads to.
//   - If NVML has denied `nobody` something, it is asked again as uid 0 with no capabilities.
// An agent that is not root stays the user that it is.
#pragma once

#include <sys/types.h>

#include <vector>

#include "common/status.h"
#include "gpuform/internal/probe.pb.h"

namespace gpuform::agent {

struct Identity {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  // It keeps the capabilities to read any file and any process.
  bool reads_everything = false;
};

inline constexpr uid_t kNobody = 65534;

// Fails if no user can run the files safely. The error names the file at fault.
StatusOr<Identity> ChooseIdentity(const probe::Sandbox& sandbox);

// The groups, other than root's, that a user must be in to open the GPUs' device files.
std::vector<gid_t> GpuDeviceGroups();

// Returns a file or folder on the way to `path` that a user other than root can write, or "".
std::string WritableByOthers(const std::string& path);
// The same for a folder, all that is below it, and all that links there lead to.
std::string WritableBelow(const std::string& folder);

// Becomes that user irreversibly: neither this process nor a program that it starts can regain a
// privilege. After a failure the process must run nothing.
Status DropPrivileges(const Identity& identity);

}  // namespace gpuform::agent
