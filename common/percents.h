// A URL's escapes.
#pragma once

#include <string>

namespace gpuform {

// "a b" for a%20b. What is no escape stays as it is, and so does %00.
std::string WithoutPercents(std::string text);

}  // namespace gpuform
