// Limits on the size of input. A small file can stand for a huge one through aliases, ranges and
// variables, so the expanded size is counted before anything is built.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "common/format.h"
#include "common/text.h"

namespace gpuform::controller::limits {

inline constexpr size_t kFileBytes = 16 << 20;
// The values and the text of one YAML file, with its aliases expanded.
inline constexpr size_t kValues = 2000000;
inline constexpr size_t kTextBytes = 64 << 20;
inline constexpr size_t kNesting = 128;
// One line of an INI file.
inline constexpr size_t kLineBytes = 1 << 20;
// One value, with its variables filled in.
inline constexpr size_t kValueBytes = 1 << 20;
// A playbook's stack for one host, which must fit in one gRPC message.
inline constexpr size_t kStackBytes = 32 << 20;
inline constexpr size_t kToolkits = 100;
inline constexpr size_t kEnvironments = 100;
inline constexpr size_t kRequirementFiles = 100;
inline constexpr size_t kHosts = 100000;
inline constexpr size_t kGroupNesting = 64;
// The errors that are reported for one file.
inline constexpr size_t kProblems = 1000;

// Counts the memory that all the hosts would take together, and refuses more than a gigabyte.
class MemoryBudget {
 public:
  // The approximate overhead, in bytes, of naming a host once, and of one variable or group of a
  // host.
  static constexpr uint64_t kBytesPerHostName = 512;
  static constexpr uint64_t kBytesPerEntry = 128;

  static uint64_t CostOf(const std::map<std::string, std::string>& variables) {
    uint64_t bytes = 0;
    for (const auto& [name, value] : variables)
      bytes += kBytesPerEntry + name.size() + value.size();
    return bytes;
  }

  // Returns false once the budget is used up. Only the call that exceeds it reports an error.
  template <typename FilePosition>
  bool Spend(uint64_t bytes, const FilePosition& place) {
    if (used_up()) return false;
    spent_ += bytes;
    if (!used_up()) return true;
    place.AddError(Format("this is too much for so many hosts: together they would take over {}.",
                          HumanBytes(kBytes)));
    return false;
  }
  bool used_up() const { return spent_ > kBytes; }

 private:
  static constexpr uint64_t kBytes = 1 << 30;
  uint64_t spent_ = 0;
};

}  // namespace gpuform::controller::limits
