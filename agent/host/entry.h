// Reads and replaces what stands at one live path: a link, a small file, a folder or a choice of
// update-alternatives. A stored::Entry describes that, and a stored::Step goes from one entry to
// another.
#pragma once

#include <string>

#include "common/status.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

stored::Entry LinkEntry(const std::string& target);
// The file belongs to the current user.
stored::Entry FileEntry(const std::string& content, mode_t mode = 0644);
stored::Entry FolderEntry();

inline bool IsAbsent(const stored::Entry& entry) {
  return entry.kind_case() == stored::Entry::KIND_NOT_SET;
}
bool SameEntry(const stored::Entry& a, const stored::Entry& b);

// Returns an absent entry if nothing is there. A large or special file cannot be recorded, so it
// comes back as a `kept_at` that the caller must give a name.
StatusOr<stored::Entry> ReadEntry(const std::string& path);

// Makes the step durably. A link or a file replaces another in one rename. After a failure the step
// may be half made, and UndoStep takes it back.
Status TakeStep(const stored::Step& step);
// Returns the path to `before`, whether the step was made, half made or never begun. It leaves
// alone whatever someone else has put there since. Safe to repeat.
Status UndoStep(const stored::Step& step);

}  // namespace gpuform::agent
