#include "controller/playbook/duration.h"

#include "controller/playbook/spelling.h"

namespace gpuform::controller {

constexpr uint64_t kLongestSeconds = 7 * 24 * 3600;

std::optional<uint32_t> ParseSeconds(const std::string& text) {
  uint64_t seconds = 0;
  const std::string packed = Join(Split(Lower(text), " \t\n"), "");
  for (size_t at = 0; at < packed.size();) {
    const size_t end = std::min(packed.find_first_of("smh", at), packed.size());
    const auto number = ParseWhole(packed.substr(at, end - at));
    if (!number || *number > kLongestSeconds) return std::nullopt;
    seconds += *number * (packed[end] == 'h' ? 3600 : packed[end] == 'm' ? 60 : 1);
    at = end + 1;
  }
  if (seconds == 0 || seconds > kLongestSeconds) return std::nullopt;
  return static_cast<uint32_t>(seconds);
}

uint32_t ReadSeconds(const Yaml& value, uint32_t usual) {
  const auto text = value.Text();
  if (!text) return usual;
  const auto seconds = ParseSeconds(*text);
  if (!seconds) value.Complain(Format("expected a time such as 90s, 20m or 1h, not '{}'.", *text));
  return seconds.value_or(0);
}

}  // namespace gpuform::controller
