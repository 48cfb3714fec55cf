// Lets root work below a folder that a user can write, without going where the user points it.
//
// A link is a user's if the user owns it or the folder that holds it. Such a link is followed only
// into what that same user owns. Any other is refused, with the id path.link.
#pragma once

#include <functional>
#include <string>

#include "common/status.h"

namespace gpuform::agent {

// Where the absolute `path` leads, with no link left in it. What does not exist stays as written.
StatusOr<std::string> FollowSafely(const std::string& path);
// The same, but a link that stands at `path` itself is not followed.
StatusOr<std::string> PlaceOf(const std::string& path);

// Whether the error is that refusal.
bool IsMisleadingLink(const Status& status);

enum class IfMissing { kMake, kSkip };

// Calls `act` with a name for `folder` that leads there whatever users rename meanwhile. That is
// `folder` itself where only root can write on the way, and `act` then deals with a missing one.
// Errors name `folder` in either case.
Status InPinnedFolder(const std::string& folder, IfMissing if_missing,
                      const std::function<Status(const std::string&)>& act);

StatusOr<std::string> ReadFileSafely(const std::string& path, size_t limit);

}  // namespace gpuform::agent
