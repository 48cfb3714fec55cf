// Parses numbers and flags in each of the forms that people, YAML emitters and spreadsheets write.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace gpuform::controller {

// Returns 8 for "8", " 8" and "8.0". Unset for anything that is not a whole number from 0.
std::optional<uint64_t> ParseWholeNumber(std::string_view text);
// Accepts true, yes, on, y and 1, and their opposites, in any case. Unset for anything else.
std::optional<bool> ParseFlag(std::string_view text);

}  // namespace gpuform::controller
