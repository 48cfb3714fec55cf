// Chooses whom a sandboxed child becomes, and makes it so.
//
// What belongs to a user is judged as that user. For root it depends on the files:
//   - If another user owns one of them or a folder above it, as that user.
//   - To run them: as nobody, if nobody can reach them.
//   - Otherwise as uid 0 with no capabilities. It runs them only if no one else can write any file
//     below them, or any file that a link there leads to.
// A caller who is not root stays as it is.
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
  bool reads_everything = false;
};

inline constexpr uid_t kNobody = 65534;

// An error names the file that makes it unsafe to run.
StatusOr<Identity> ChooseIdentity(const probe::Sandbox& sandbox);

// A file or folder on the way to `path` that someone other than root can write, or "".
std::string WritableByOthers(const std::string& path);
// The same for a folder, all that is below it, and all that links there lead to.
std::string WritableBelow(const std::string& folder);

// For good: neither this process nor a program that it starts can regain anything.
Status Become(const Identity& identity);

}  // namespace gpuform::agent
