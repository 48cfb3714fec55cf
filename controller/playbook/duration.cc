#include "controller/playbook/duration.h"

#include "controller/playbook/scalars.h"

namespace gpuform::controller {

constexpr uint64_t kMaxSeconds = 7 * 24 * 3600;

std::optional<uint32_t> ParseSeconds(const std::string& text) {
  uint64_t seconds = 0;
  const std::string packed = Join(Split(Lower(text), " \t\n"), "");
  for (size_t at = 0; at < packed.size();) {
    const size_t end = std::min(packed.find_first_of("smh", at), packed.size());
    const auto number = ParseWholeNumber(packed.substr(at, end - at));
    if (!number || *number > kMaxSeconds) return std::nullopt;
    uint64_t unit_seconds = 1;
    if (packed[end] == 'm') unit_seconds = 60;
    if (packed[end] == 'h') unit_seconds = 3600;
    seconds += *number * unit_seconds;
    at = end + 1;
  }
  if (seconds == 0 || seconds > kMaxSeconds) return std::nullopt;
  return static_cast<uint32_t>(seconds);
}

uint32_t ReadSeconds(const Yaml& value, uint32_t fallback) {
  const auto text = value.Text();
  if (!text) return fallback;
  const auto seconds = ParseSeconds(*text);
  if (!seconds)
    value.AddError(
        Format("expected a time from 1s to 168h, such as 90s, 20m or 1h, not '{}'.", *text));
  return seconds.value_or(0);
}

}  // namespace gpuform::controller
