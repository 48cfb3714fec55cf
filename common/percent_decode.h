// Decodes the %XX escapes of a URL.
#pragma once

#include <string>

namespace gpuform {

// Returns "a b" for "a%20b". A malformed escape stays as it is. So does %00, since the result is
// often used as a path.
std::string PercentDecode(std::string text);

}  // namespace gpuform
