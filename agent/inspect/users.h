// Looks up the node's user accounts.
#pragma once

#include <optional>

#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// Finds a user by name or number. A number always succeeds, even with no account. Set
// `foreign_root` when the root folder is a container's or an image's: only /etc/passwd is then
// read, since NSS would load that root's libraries.
std::optional<facts::Subject::User> FindUser(const std::string& wanted, bool foreign_root);
// The same for a number, which cannot fail.
facts::Subject::User UserWithId(uint32_t uid, bool foreign_root);

}  // namespace gpuform::agent
