#include "common/cuda_releases.h"

#include <array>

#include "common/format.h"
#include "common/text.h"

namespace gpuform {
namespace {

// A CUDA release, and the driver branch that came with it.
struct Release {
  const char* toolkit;
  uint32_t driver;
  // The newest PTX that it writes, as 87 for 8.7.
  uint32_t ptx;
};

constexpr auto kReleases = std::to_array<Release>({
    {"11.8", 520, 78},
    {"12.0", 525, 80},
    {"12.1", 530, 81},
    {"12.2", 535, 82},
    {"12.3", 545, 83},
    {"12.4", 550, 84},
    {"12.5", 555, 85},
    {"12.6", 560, 85},
    {"12.7", 565, 86},
    {"12.8", 570, 87},
    {"12.9", 575, 88},
    {"13.0", 580, 90},
    {"13.1", 590, 91},
    {"13.2", 595, 92},
    {"13.3", 610, 93},
    {"13.4", 615, 94},
    {"13.5", 620, 95},
});

// For each compute capability, the first release that compiles for it.
constexpr auto kFirstToolkits = std::to_array<std::pair<uint32_t, const char*>>({
    {80, "11.0"},
    {86, "11.1"},
    {87, "11.4"},
    {89, "11.8"},
    {90, "11.8"},
    {100, "12.8"},
    {101, "12.8"},
    {103, "12.9"},
    {110, "13.0"},
    {120, "12.8"},
    {121, "12.9"},
});

constexpr uint32_t kOldestInCuda13 = 75;

}  // namespace

std::string CapabilityText(uint32_t capability) {
  return Format("{}.{}", capability / 10, capability % 10);
}

std::optional<uint32_t> ParseCapability(std::string_view text) {
  std::string bare = Lower(Trim(text));
  if (bare.starts_with("sm")) bare.erase(0, bare.starts_with("sm_") ? 3 : 2);
  if (bare.ends_with('a') || bare.ends_with('f')) bare.pop_back();
  const auto version = Version::Parse(bare);
  if (!version || version->size() > 2 || (*version)[1] > 9 || (*version)[0] > 999) return {};
  // No GPU has a major of 30 or more, so such a number includes the minor.
  const bool whole = version->size() == 1 && (*version)[0] >= 30;
  const uint32_t capability = whole ? (*version)[0] : (*version)[0] * 10 + (*version)[1];
  if (capability < 30 || capability >= 300) return {};
  return capability;
}

uint32_t MinimumDriverFor(uint32_t cuda_major) {
  if (cuda_major >= 13) return 580;
  return cuda_major == 12 ? 525 : 450;
}

uint32_t DriverReleasedWith(const Version& toolkit) {
  for (const Release& release : kReleases) {
    if (toolkit.Text(2) == release.toolkit) return release.driver;
  }
  return 0;
}

Version NewestCudaOf(uint32_t branch) {
  Version newest;
  for (const Release& release : kReleases) {
    if (release.driver <= branch) newest = Version::Of(release.toolkit);
  }
  return newest;
}

uint32_t DriverForPtx(uint32_t major, uint32_t minor) {
  const uint32_t ptx = major * 10 + minor;
  if (ptx < kReleases.front().ptx) return 0;
  for (const Release& release : kReleases) {
    if (release.ptx >= ptx) return release.driver;
  }
  return kReleases.back().driver + 1;
}

Version FirstToolkitFor(uint32_t capability) {
  for (const auto& [known, toolkit] : kFirstToolkits) {
    if (known == capability) return Version::Of(toolkit);
  }
  return {};
}

bool CompilesFor(const Version& toolkit, uint32_t capability) {
  return toolkit >= FirstToolkitFor(capability) &&
         (toolkit[0] < 13 || capability >= kOldestInCuda13);
}

Version FirstToolkitForGlibc(const Version& glibc) {
  if (glibc >= Version::Of("2.42")) return Version::Of("13.2");
  return glibc >= Version::Of("2.41") ? Version::Of("13.0") : Version();
}

uint32_t CudaMajorOf(std::string_view soname) {
  const size_t suffix = soname.find(".so.");
  if (suffix == std::string_view::npos) return 0;
  // The libraries whose soname has CUDA's major. cuFFT, cuSOLVER, cuSPARSE and cuRAND have their
  // own.
  constexpr std::array kVersionedLikeCuda = {"libcudart",   "libnvrtc", "libcublas",
                                             "libcublasLt", "libcupti", "libnvJitLink",
                                             "libnppc",     "libnvjpeg"};
  if (!Contains(kVersionedLikeCuda, soname.substr(0, soname.find_first_of("-.")))) return 0;
  return Version::Of(soname.substr(suffix + 4))[0];
}

std::string DriverUpgradeSteps(uint32_t branch) {
  return Format(
      "Add `driver: {{version: {}}}` to the playbook's stack, and apply it: gpuform then installs "
      "that driver, and can roll it back.\n"
      "Or, to keep an older driver on data-centre GPUs, also give `driver` the key `source: "
      "compat`, for only CUDA's forward-compatibility libraries.",
      branch);
}

}  // namespace gpuform
