#include "common/report/host_ranges.h"

#include <span>

#include "common/status.h"

namespace gpuform {
namespace {

constexpr char kDigits[] = "0123456789";

struct HostRange {
  std::string text;
  size_t hosts = 1;
};

// The range that the first of `hosts` starts, if its digits from `begin` to `end` count up.
HostRange RangeOverDigits(std::span<const std::string> hosts, size_t begin, size_t end) {
  const std::string& name = hosts.front();
  const std::string prefix = name.substr(0, begin);
  const std::string digits = name.substr(begin, end - begin);
  const std::string suffix = name.substr(end);
  const std::optional<uint64_t> first = ParseNumber(digits);
  if (!first) return {name};
  const auto padded = [&](size_t index) { return Format("{:0{}}", *first + index, digits.size()); };
  size_t count = 1;
  while (count < hosts.size() && hosts[count] == prefix + padded(count) + suffix) ++count;
  return {Format("{}[{}-{}]{}", prefix, digits, padded(count - 1), suffix), count};
}

// Any number in a name may be the one that counts, as in r2-gpu07.dc1.example.com.
HostRange LongestRange(std::span<const std::string> hosts) {
  const std::string& name = hosts.front();
  HostRange longest = {name};
  for (size_t begin = name.find_first_of(kDigits); begin != std::string::npos;) {
    const size_t end = std::min(name.find_first_not_of(kDigits, begin), name.size());
    HostRange range = RangeOverDigits(hosts, begin, end);
    if (range.hosts > longest.hosts) longest = std::move(range);
    begin = name.find_first_of(kDigits, end);
  }
  return longest;
}

}  // namespace

std::string HostRangesText(const Strings& hosts, size_t max_ranges) {
  std::span<const std::string> rest = hosts;
  Strings ranges;
  while (!rest.empty() && ranges.size() < max_ranges) {
    const HostRange range = LongestRange(rest);
    ranges.push_back(range.text);
    rest = rest.subspan(range.hosts);
  }
  return rest.empty() ? Join(ranges) : Format("{} and {} more", Join(ranges), rest.size());
}

}  // namespace gpuform
