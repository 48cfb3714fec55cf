#include "agent/resources/driver_compat_fit.h"

#include "agent/inspect/driver_library.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

constexpr char kInstallInstead[] =
    "take `source: compat` out of the playbook's `driver`, so that gpuform installs the driver.";

// The model of a GPU that the note leaves out, or "".
std::string UnlistedGpu(const v1::CompatNote& note, const probe::Gpus& host) {
  for (const probe::Gpus::Gpu& gpu : host.gpus()) {
    if (gpu.brand() != 0) {
      if (!Contains(note.brands(), gpu.brand())) return gpu.name();
      continue;
    }
    // Only NVML knows the brand, and it is not asked where that would start a GPU.
    probe::Gpus only_this;
    *only_this.add_gpus() = gpu;
    if (LacksForwardCompatibility(only_this)) return gpu.name();
  }
  return "";
}

Status FindCompatMisfit(const std::string& version, const v1::CompatNote& note,
                        const probe::Gpus& host) {
  const std::string libraries = "the forward-compatibility libraries " + version;
  const Version loaded = Version::Of(host.driver());
  if (host.driver().empty()) {
    return Refused("{} need a driver under them, and none is loaded", libraries)
        .Fix("Load the host's driver. Or {}", kInstallInstead);
  }
  if (Version::Of(version) <= loaded) {
    return Refused("{} are not newer than the host's driver {}", libraries, host.driver())
        .Fix(
            "This host does not need them: apply its playbook without `driver`, or with `driver: "
            "{{version: {}}}`.",
            loaded[0]);
  }
  if (!Contains(note.branches(), loaded[0])) {
    Strings branches;
    for (const uint32_t branch : note.branches()) branches.push_back(std::to_string(branch));
    return Refused("{} do not work on the host's driver {}: their note lists only {}", libraries,
                   host.driver(), Join(branches))
        .Fix("Ask for a `version` that lists {}. Or {}", loaded[0], kInstallInstead);
  }
  if (const std::string model = UnlistedGpu(note, host); !model.empty()) {
    return Refused("{} do not work on the {}: their note does not list its brand", libraries, model)
        .Fix("CUDA would give error 804 on it, so {}", kInstallInstead);
  }
  return OkStatus();
}

}  // namespace

Status CheckCompatFits(const std::string& version, const v1::CompatNote& note,
                       const probe::Gpus& host) {
  const Status misfit = FindCompatMisfit(version, note, host);
  return misfit.ok() ? misfit : Error(misfit).Id(FindingId::kDriverCompat);
}

}  // namespace gpuform::agent
