// The node's users.
#pragma once

#include <optional>

#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// By name or number; a number is always found. In a `foreign` root only its files are read, since
// NSS would load its libraries.
std::optional<facts::Subject::User> FindUser(const std::string& wanted, bool foreign);

}  // namespace gpuform::agent
