#include "controller/playbook/duration.h"

namespace gpuform {

constexpr uint64_t kLongestSeconds = 7 * 24 * 3600;

std::optional<uint32_t> ParseSeconds(const std::string& text) {
  uint64_t seconds = 0;
  for (std::string rest = Join(Split(Lower(text), " "), ""); !rest.empty();) {
    const size_t end = std::min(rest.find_first_of("smh"), rest.size());
    const auto number = ParseNumber(rest.substr(0, end));
    if (!number || *number > kLongestSeconds) return std::nullopt;
    seconds += *number * (rest[end] == 'h' ? 3600 : rest[end] == 'm' ? 60 : 1);
    rest.erase(0, end + 1);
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

}  // namespace gpuform
