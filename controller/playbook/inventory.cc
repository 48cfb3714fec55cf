#include "controller/playbook/inventory.h"

#include <cctype>
#include <utility>

#include "controller/playbook/limits.h"

namespace gpuform::controller {
namespace {

constexpr size_t kMaxPatternLength = 512;

// The values of what stands between one pair of brackets. Empty if it is no range.
Strings RangeValues(const std::string& range) {
  const Strings ends = Split(range, "-:");
  if (ends.size() != 2 && ends.size() != 3) return {};
  const uint64_t step = ends.size() == 3 ? ParseNumber(ends[2]).value_or(0) : 1;
  const auto is_letter = [](const std::string& end) {
    return end.size() == 1 && std::isalpha(static_cast<unsigned char>(end[0])) != 0;
  };
  const bool letters = is_letter(ends[0]) && is_letter(ends[1]);
  const auto first = letters ? std::optional<uint64_t>(ends[0][0]) : ParseNumber(ends[0]);
  const auto last = letters ? std::optional<uint64_t>(ends[1][0]) : ParseNumber(ends[1]);
  Strings values;
  if (!first || !last || step == 0 || step > limits::kHosts) return values;
  for (uint64_t value = *first; value <= *last && values.size() <= limits::kHosts; value += step) {
    values.push_back(letters ? std::string(1, static_cast<char>(value))
                             : Format("{:0{}}", value, ends[0].size()));
  }
  return values;
}

// If the host has an address, the variable that set it was resolved, and the other does not matter.
Status CheckAddressVariables(const Host& host) {
  if (!host.address.empty()) return OkStatus();
  return host.CheckVariables({"ansible_ssh_host", "ansible_host"});
}

}  // namespace

Status Host::CheckVariables(const Strings& names) const {
  for (const std::string& variable : names) {
    if (!unresolved.contains(variable)) continue;
    return Invalid("{}", unresolved.at(variable))
        .Id(FindingId::kInventoryVariable)
        .Fix("Write the value itself for {}, as in host_vars/{}.yml.", name, name);
  }
  return OkStatus();
}

Status Host::CheckTlsVariables() const {
  RETURN_IF_ERROR(CheckAddressVariables(*this));
  return CheckVariables({"gpuform_transport", "gpuform_port"});
}

Status Host::CheckSshVariables() const {
  RETURN_IF_ERROR(CheckAddressVariables(*this));
  return CheckVariables({"ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"});
}

bool IsHostName(const std::string& name) {
  return IsWord(name, "._-:") && name.size() <= 253 && name[0] != '.' && name[0] != '-';
}

bool IsHostWithoutPort(const std::string& name) {
  return IsHostName(name) && std::ranges::count(name, ':') != 1;
}

StatusOr<Strings> ExpandRanges(const std::string& pattern) {
  if (pattern.size() > kMaxPatternLength) return Invalid("this is too long for a host's name.");
  Strings names = {""};
  for (size_t at = 0;;) {
    const size_t open = pattern.find('[', at);
    for (std::string& name : names) name.append(pattern, at, open - at);
    if (open == std::string::npos) return names;
    const size_t close = pattern.find(']', open);
    const Strings values = close == std::string::npos
                               ? Strings()
                               : RangeValues(pattern.substr(open + 1, close - open - 1));
    if (values.empty()) return Invalid("'{}' has a bad range. Write it as gpu[01-36].", pattern);
    if (names.size() * values.size() > limits::kHosts) {
      return Invalid("'{}' is more than {} hosts.", pattern, limits::kHosts);
    }
    for (const std::string& name : std::exchange(names, {})) {
      for (const std::string& value : values) names.push_back(name + value);
    }
    at = close + 1;
  }
}

}  // namespace gpuform::controller
