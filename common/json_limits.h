// Limits on untrusted JSON. nlohmann's library copies and prints by recursion, and needs many times
// a text's size in memory, so a deep or huge document could crash the program.
#pragma once

#include <string_view>

#include "common/status.h"

namespace gpuform {

// DataLoss if `text` is nested too deeply or has too many values. Call it before parsing JSON that
// another program wrote. It does not check the syntax.
Status CheckJsonLimits(std::string_view text);

}  // namespace gpuform
