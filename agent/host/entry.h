// Reads and replaces what stands at one live path. Every live change is a list of such steps.
#pragma once

#include <string>

#include "common/status.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

stored::Entry LinkEntry(const std::string& target);
stored::Entry FileEntry(const std::string& content, mode_t mode = 0644);
stored::Entry FolderEntry();

inline bool IsAbsent(const stored::Entry& entry) {
  return entry.kind_case() == stored::Entry::KIND_NOT_SET;
}
bool SameEntry(const stored::Entry& a, const stored::Entry& b);

// A large or special file comes back as a kept_at with no name yet.
StatusOr<stored::Entry> ReadEntry(const std::string& path);

// Makes the step durably. A link or a file replaces another in one rename.
Status TakeStep(const stored::Step& step);
// Returns the path to `before`, whether the step was made, half made or never begun. It leaves
// alone whatever someone else has put there since.
Status UndoStep(const stored::Step& step);

}  // namespace gpuform::agent
