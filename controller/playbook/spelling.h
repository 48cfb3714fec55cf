// The ways in which people and their tools write one and the same thing.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/status.h"

namespace gpuform::controller {

// A file's text as UTF-8 with no byte-order mark and with \n for every line end, also if it was
// saved as UTF-16 or UTF-32. Other bytes stay as they are, since a comment may hold any.
StatusOr<std::string> ReadTextFile(const std::string& path);

bool IsUtf8(std::string_view text);

// 8 for "8", " 8" and "8.0".
std::optional<uint64_t> ParseWhole(std::string_view text);
// From true, yes, on, y or 1 and their opposites, in any case.
std::optional<bool> ParseFlag(std::string_view text);

}  // namespace gpuform::controller
