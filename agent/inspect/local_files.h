// What gpuform did not make in one of its trees. Whatever moves or deletes a tree's files asks
// here.
#pragma once

#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// What others have added to the tree or written over its files, as the highest relative paths that
// hold nothing else. A file that another tree has too is left out, unless that tree is among
// `doomed`. Without its list of files, all of an environment counts.
StatusOr<Strings> FindLocalFiles(const stored::Tree& tree, const Strings& doomed);

// The part of those that follows an environment into its next tree: settings, scripts and data, but
// nothing among its packages.
StatusOr<Strings> FindFilesToCarry(const stored::Tree& environment);

// The link that stands in for the carried file `path`, for a service that goes on running in the
// old tree. Its spelling tells it from any of a user's.
std::string ForwardingTarget(const std::string& environment, const std::string& path);
bool IsForwardingLink(const std::string& root, const std::string& path);

}  // namespace gpuform::agent
