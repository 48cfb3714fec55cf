#include "common/percent_decode.h"

#include <charconv>
#include <cstdint>

namespace gpuform {

std::string PercentDecode(std::string text) {
  for (size_t at = 0; (at = text.find('%', at)) != std::string::npos; ++at) {
    const char* digits = text.data() + at + 1;
    uint8_t byte = 0;
    if (at + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2 &&
        byte != 0) {
      text.replace(at, 3, 1, static_cast<char>(byte));
    }
  }
  return text;
}

}  // namespace gpuform
