#include "common/finding_kinds.h"

#include <algorithm>
#include <array>

namespace gpuform {
namespace {

constexpr char kHardware[] = "gpuform changes no driver and no hardware";
constexpr char kChoice[] = "other packages must be chosen, and a repair replaces none";
constexpr char kSetting[] = "someone's setting must be changed, and other things may depend on it";
constexpr char kInstall[] = "something must be installed, and a repair downloads nothing";
constexpr bool kTransient = true;

constexpr FindingKind kOther = {"", 170, kInstall};

constexpr auto kKinds = std::to_array<FindingKind>({
    {"gpu.health", 0, kHardware, kTransient},
    {"driver.mismatch", 10, kHardware},
    {"driver.old", 10, kHardware},
    {"driver.reboot", 10, kHardware},
    {"packages.state", 20, "what the package manager does cannot be rolled back", kTransient},
    {"loader.stub", 30, kSetting},
    {"toolkit.link", 40, kInstall},
    {"toolkit.arch", 50, kInstall},
    {"toolkit.access", 60, kInstall},
    {"toolkit.extras", 60, kInstall},
    {"toolkit.host", 60, kInstall},
    {"toolkit.incomplete", 60, kInstall},
    {"toolkit.mismatch", 60, kInstall},
    {"toolkit.update", 60, kInstall},
    {"python.cuda", 70, kChoice},
    {"python.companion", 80, kChoice},
    {"python.files", 80, kChoice},
    {"python.import", 80, kChoice},
    {"python.overlap", 80, kChoice},
    {"loader.shadowed", 90, kSetting},
    {"abi.symbol", 100, kChoice},
    {"abi.version", 100, kChoice},
    {"loader.missing", 110, kInstall},
    {"loader.mixed", 110, kSetting},
    {"loader.unreachable", 110, "only a toolkit's libraries are made to load host-wide"},
    {"header.bridge", 120, kInstall},
    {"header.missing", 120, kInstall},
    {"gpu.code", 130, kChoice},
    {"cache.lock", 140, kInstall, kTransient},
    {"cache.stale", 140, kInstall},
    {"service.environment", 150, kSetting},
    {"service.down", 160, kInstall, kTransient},
    {"service.stale", 160, kInstall},
    {"check.unknown", 170, kInstall},
});

}  // namespace

std::span<const FindingKind> FindingKinds() { return kKinds; }

const FindingKind& KindOfFinding(std::string_view id) {
  const auto kind = std::ranges::find(kKinds, id, &FindingKind::id);
  return kind == kKinds.end() ? kOther : *kind;
}

}  // namespace gpuform
