// The text of the unit that gpuform writes for a service with a `command`.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

// The first line of each file that gpuform writes for a service.
inline constexpr char kServiceFileHeading[] =
    "# Written by gpuform. Change the playbook, not this file.\n";

// Holds a home for each user that has none to write in. systemd makes them, and they are not among
// gpuform's state, so they stay if gpuform is purged.
inline constexpr char kServiceHomes[] = "/var/lib/gpuform-home";

// What must be known of the operator's unit to bring it back, since it cannot be read while
// gpuform's has its place. It is kept in keys of gpuform's unit that systemd ignores.
struct ReplacedUnit {
  bool was_running = false;
  // It had a drop-in of gpuform's.
  bool had_drop_in = false;
  // The PATH that its own files gave it.
  std::string own_path;
  uint32_t uid = 0;
  std::string program;
  // The folders of its JIT caches, each with the name of the compiler that fills it.
  std::map<std::string, std::string> caches;
};

// `home` is the user's own, or a folder directly in kServiceHomes.
std::string UnitText(const v1::Service& spec, const std::string& home,
                     const std::optional<ReplacedUnit>& replaced);

// Reads back what UnitText was given.
std::optional<ReplacedUnit> ReplacedUnitIn(const std::string& text);

// Whether a drop-in with this text changes what a unit runs, or as whom.
bool OverridesCommand(const std::string& text);

// Quotes a value for a unit file, where % starts a specifier.
std::string QuoteForUnit(const std::string& text);

}  // namespace gpuform::agent
