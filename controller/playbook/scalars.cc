#include "controller/playbook/scalars.h"

#include "common/text.h"

namespace gpuform::controller {

std::optional<uint64_t> ParseWholeNumber(std::string_view text) {
  text = Trim(text);
  // Only a single zero is dropped: in some locales 1.000 is a thousand.
  if (text.ends_with(".0")) text.remove_suffix(2);
  return ParseNumber(text);
}

std::optional<bool> ParseFlag(std::string_view text) {
  const std::string word = Lower(Trim(text));
  if (Contains(Strings{"true", "yes", "on", "y", "1"}, word)) return true;
  if (Contains(Strings{"false", "no", "off", "n", "0"}, word)) return false;
  return std::nullopt;
}

}  // namespace gpuform::controller
