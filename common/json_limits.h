// nlohmann's JSON copies and prints by recursion, and takes many times a text's size to hold it.
#pragma once

#include <string_view>

#include "common/status.h"

namespace gpuform {

// Call it before parsing JSON that another has written. It does not judge the syntax.
Status CheckJsonLimits(std::string_view text);

}  // namespace gpuform
