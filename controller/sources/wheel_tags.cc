#include "controller/sources/wheel_tags.h"

#include <map>

#include "common/protocol.h"
#include "common/python_version.h"
#include "common/version.h"

namespace gpuform::controller {
namespace {

// The N of the glibc 2.N that a tag's system part needs, or 0 if it is not a manylinux tag.
uint64_t GlibcMinorOf(const std::string& system) {
  constexpr std::string_view kPrefix = "manylinux_2_";
  if (system == "manylinux1") return 5;
  if (system == "manylinux2010") return 12;
  if (system == "manylinux2014") return 17;
  return system.starts_with(kPrefix) ? ParseNumber(system.substr(kPrefix.size())).value_or(0) : 0;
}

// For this and PythonRank, a higher rank is more specific, and 0 is incompatible.
uint64_t PlatformRank(const std::string& tag, const WheelTarget& target) {
  if (tag == "any") return 1;
  const std::string ending = "_" + target.machine();
  if (!tag.ends_with(ending)) return 0;
  const std::string system = tag.substr(0, tag.size() - ending.size());
  if (system == "linux") return 2;
  const uint64_t glibc = GlibcMinorOf(system);
  return glibc <= Version::Of(target.glibc)[1] ? glibc : 0;
}

uint64_t PythonRank(const std::string& tag, const std::string& abi, const WheelTarget& target) {
  const uint32_t minor = Version::Of(target.python)[1];
  const std::string own = Format("cp3{}", minor);
  if (tag == own && abi == own) return 400;
  if (!tag.starts_with("cp3") && !tag.starts_with("py3")) return 0;
  const uint64_t since = ParseNumber(tag.substr(3)).value_or(0);
  if (since > minor) return 0;
  if (abi == "abi3") return tag.starts_with("cp3") ? 300 + since : 0;
  if (abi != "none") return 0;
  if (tag == own) return 200;
  return tag.starts_with("py3") ? 100 + since : 0;
}

// Orders wheels as pip does: platform wheels first, then by Python tag, then by platform tag.
std::tuple<bool, uint64_t, uint64_t> Rank(const Wheel& wheel, const WheelTarget& target) {
  const Strings fields = Split(wheel.file, "-");
  if (wheel.is_source() || fields.size() < 5) return {};
  uint64_t python = 0;
  uint64_t platform = 0;
  for (const std::string& tag : Split(fields[fields.size() - 3], ".")) {
    for (const std::string& abi : Split(fields[fields.size() - 2], "."))
      python = std::max(python, PythonRank(tag, abi, target));
  }
  for (const std::string& tag : Split(wheel.platform_tags, "."))
    platform = std::max(platform, PlatformRank(tag, target));
  if (python == 0 || platform == 0) return {};
  return {platform > 1, python, platform};
}

}  // namespace

std::string WheelTarget::machine() const {
  return platform == kPlatforms[0] ? "x86_64" : "aarch64";
}

std::string ControllerPlatform() {
#if defined(__aarch64__)
  return std::string(kPlatforms[1]);
#else
  return std::string(kPlatforms[0]);
#endif
}

bool IsCompatible(const Wheel& wheel, const WheelTarget& target) {
  return std::get<1>(Rank(wheel, target)) > 0;
}

const Wheel* BestWheelFor(const std::vector<Wheel>& wheels, const WheelTarget& target) {
  const auto order = [&](const Wheel& wheel) {
    const Strings fields = Split(wheel.file, "-");
    const uint64_t build = fields.size() > 5 ? ParseNumber(fields[2]).value_or(0) : 0;
    return std::tuple(!wheel.yanked, Rank(wheel, target), build);
  };
  const Wheel* best = nullptr;
  for (const Wheel& wheel : wheels) {
    if (IsCompatible(wheel, target) && (best == nullptr || order(wheel) > order(*best)))
      best = &wheel;
  }
  return best;
}

std::vector<Wheel> NewestFirst(const std::vector<Wheel>& wheels, const WheelTarget& target) {
  // The node's patch release is not known, so assume the newest.
  const PythonVersion python = PythonVersion::Of(target.python + ".99");
  std::map<PythonVersion, std::vector<Wheel>, std::greater<>> versions;
  for (const Wheel& wheel : wheels) {
    const auto version = PythonVersion::Parse(wheel.version);
    if (version && !wheel.yanked && python.Meets(wheel.requires_python).value_or(true))
      versions[*version].push_back(wheel);
  }
  std::vector<Wheel> newest;
  for (const auto& [version, files] : versions) {
    if (const Wheel* best = BestWheelFor(files, target)) newest.push_back(*best);
  }
  return newest;
}

}  // namespace gpuform::controller
