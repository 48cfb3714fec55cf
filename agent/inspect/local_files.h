// Finds users' own files inside a toolkit or an environment that gpuform built. Code that moves or
// deletes such a tree consults this first, so that no one's work is lost.
#pragma once

#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// Returns what others have added to `tree` or written over its files, as relative paths. A folder
// that holds nothing else stands for its contents. A file that another tree also has is left out,
// unless that tree's folder is in `being_removed`. If an environment's list of files is lost, all
// of it is returned.
StatusOr<Strings> FindLocalFiles(const stored::Tree& tree, const Strings& being_removed);

// Returns the users' files that move with an environment when it is rebuilt: settings, scripts and
// data, but nothing inside site-packages.
StatusOr<Strings> FindFilesToCarry(const stored::Tree& environment);

// The target of the link that replaces the moved file `path` in the old tree, for a service that
// still runs there. The "/./" in it distinguishes such a link from a user's.
std::string ForwardingTarget(const std::string& environment, const std::string& path);
bool IsForwardingLink(const std::string& root, const std::string& path);

}  // namespace gpuform::agent
