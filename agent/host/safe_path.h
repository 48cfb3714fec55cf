// Lets root work below a folder that a user can write, without letting that user redirect it with a
// link.
//
// A user controls a link if they own it or the folder that holds it. Such a link is followed only
// to something that the same user owns. Any other is refused, with the id path.link.
#pragma once

#include <functional>
#include <string>

#include "common/status.h"

namespace gpuform::agent {

// Returns where the absolute `path` leads, with every link resolved. A part that does not exist
// stays as written.
StatusOr<std::string> ResolveSafely(const std::string& path);
// The same, but a link at `path` itself is not followed.
StatusOr<std::string> ResolveParentSafely(const std::string& path);

// Whether the error is the refusal to follow a user's link.
bool IsUnsafeLinkError(const Status& status);

enum class IfMissing { kMake, kSkip };

// Calls `act` with a pinned name for `folder`: one in /proc/self/fd, which leads there whatever
// users rename meanwhile. If only root can write along the path, the name is `folder` itself, and
// `act` must handle its being missing. Errors name `folder` in either case.
Status InPinnedFolder(const std::string& folder, IfMissing if_missing,
                      const std::function<Status(const std::string&)>& act);

// ReadFile, under the same rule for links.
StatusOr<std::string> ReadFileSafely(const std::string& path, size_t limit);

}  // namespace gpuform::agent
