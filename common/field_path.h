// The path of a field in a JSON document, as a smoke request's `expect.json` writes it.
#pragma once

#include <optional>
#include <string_view>

#include "common/text.h"

namespace gpuform {

// Returns the keys and indexes of `choices[0].text`, `choices.0.text` or `a["b.c"]`. The path may
// start with `$` or `.`, as in JSONPath and jq, and those alone mean the whole document. Returns
// nothing if the path is malformed.
std::optional<Strings> ParseFieldPath(std::string_view path);

}  // namespace gpuform
