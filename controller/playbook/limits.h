// How much input is read, as docs/limits.md states it. A small file can stand for a huge one
// through aliases, ranges and variables, so what it stands for is counted before it is built.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "common/format.h"
#include "common/text.h"

namespace gpuform::controller::limits {

inline constexpr size_t kFileBytes = 16 << 20;
// Of one file, with its aliases expanded.
inline constexpr size_t kValues = 2000000;
inline constexpr size_t kTextBytes = 64 << 20;
inline constexpr size_t kNesting = 128;
// In an INI file.
inline constexpr size_t kLineBytes = 1 << 20;
// Of one value, with its variables filled in.
inline constexpr size_t kValueBytes = 1 << 20;
// Of a playbook's stack for one host. It must fit a message.
inline constexpr size_t kStackBytes = 32 << 20;
inline constexpr size_t kToolkits = 100;
inline constexpr size_t kEnvironments = 100;
inline constexpr size_t kRequirementFiles = 100;
inline constexpr size_t kHosts = 100000;
inline constexpr size_t kGroupNesting = 64;
inline constexpr size_t kProblems = 1000;

// Counts the memory that all the hosts would take together.
class Allowance {
 public:
  // About what each costs beside its text: the naming of a host, and a host's variable or group.
  static constexpr uint64_t kMention = 512;
  static constexpr uint64_t kEntry = 128;

  static uint64_t Of(const std::map<std::string, std::string>& variables) {
    uint64_t bytes = 0;
    for (const auto& [name, value] : variables) bytes += kEntry + name.size() + value.size();
    return bytes;
  }

  // False once it is used up. `place` gets the one complaint.
  template <typename Place>
  bool Spend(uint64_t bytes, const Place& place) {
    if (used_up()) return false;
    spent_ += bytes;
    if (!used_up()) return true;
    place.Complain(Format("this is too much for so many hosts: together they would take over {}.",
                          HumanBytes(kBytes)));
    return false;
  }
  bool used_up() const { return spent_ > kBytes; }

 private:
  static constexpr uint64_t kBytes = 1 << 30;
  uint64_t spent_ = 0;
};

}  // namespace gpuform::controller::limits
