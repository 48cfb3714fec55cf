// Stops at each system call that changes a file. The kernel does the stopping, through seccomp, so
// the product has no hooks, and the calls of SQLite and of children such as ldconfig are seen too.
#pragma once

#include <functional>
#include <string>

namespace gpuform::agent::faults {

struct Call {
  enum class Kind { kWrite, kCreate, kRename, kRemove, kAttribute, kSync, kSyncAll };

  Kind kind;
  const char* name;
  // Absolute. For a rename or a link, the new name.
  std::string path;
};

// Runs `work` in a thread of its own. `decide` runs in the caller's, before each call is made, and
// returns 0 to let it be made, or the errno that it fails with.
void Intercept(const std::function<void()>& work, const std::function<int(const Call&)>& decide);

}  // namespace gpuform::agent::faults
