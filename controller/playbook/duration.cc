#include "controller/playbook/duration.h"

namespace gpuform {

constexpr uint64_t kLongestSeconds = 7 * 24 * 3600;

uint32_t ReadSeconds(const Yaml& value, uint32_t usual) {
  const auto text = value.Text();
  if (!text) return usual;
  uint64_t seconds = 0;
  for (std::string rest = Join(Split(Lower(*text), " "), ""); !rest.empty();) {
    const size_t end = std::min(rest.find_first_of("smh"), rest.size());
    const auto number = ParseNumber(rest.substr(0, end));
    if (!number || *number > kLongestSeconds) {
      seconds = 0;
      break;
    }
    seconds += *number * (rest[end] == 'h' ? 3600 : rest[end] == 'm' ? 60 : 1);
    rest.erase(0, end + 1);
  }
  if (seconds == 0 || seconds > kLongestSeconds) {
    value.Complain(Format("expected a time such as 90s, 20m or 1h, not '{}'.", *text));
  }
  return static_cast<uint32_t>(seconds);
}

}  // namespace gpuform
