// Compares what an environment's wheels were built for with what the node has.
#include <gnu/libc-version.h>

#include "agent/resources/python.h"
#include "common/cuda_releases.h"

namespace gpuform::agent {
namespace {

// The oldest glibc that the tags in a wheel's file name allow. Empty if they set no such bound.
Version GlibcOfWheel(const std::string& file_name) {
  Version oldest;
  for (const std::string& tag : Split(file_name.substr(file_name.rfind('-') + 1), ".")) {
    if (tag == "whl") continue;
    const Strings parts = Split(tag, "_");
    if (parts.size() < 3 || parts[0] != "manylinux") return {};
    const Version glibc = Version::Of(parts[1] + "." + parts[2]);
    if (oldest.size() == 0 || glibc < oldest) oldest = glibc;
  }
  return oldest;
}

void CompareGlibc(NodePlan& plan, const v1::Python& spec) {
  const Version own = Version::Of(gnu_get_libc_version());
  Strings too_new;
  for (const v1::Wheel& wheel : spec.wheels()) {
    if (const Version glibc = GlibcOfWheel(wheel.file_name()); glibc > own)
      too_new.push_back(Format("{} {} needs {}", wheel.name(), wheel.version(), glibc.Text(2)));
  }
  const std::string fix =
      Format("Set the environment's `glibc` to {}, or upgrade the node's system.", own.Text(2));
  if (!too_new.empty()) {
    plan.Require(Refused("the node has glibc {}, and in '{}', {}", own.Text(2), spec.name(),
                         JoinSome(too_new))
                     .Id(FindingId::kPythonPlatform)
                     .Fix("{}", fix));
  } else if (Version::Of(spec.glibc()) > own) {
    plan.AddFinding(v1::Finding::WARNING, FindingId::kPythonPlatform, spec.path(),
                    Format("'{}' is locked for glibc {}, and the node has {}; its present wheels "
                           "fit, but the next may not",
                           spec.name(), spec.glibc(), own.Text(2)),
                    fix);
  }
}

// Within one major a later build runs, so this only warns.
void CompareCudaMinor(NodePlan& plan, const v1::Python& spec) {
  const v1::Wheel* latest = nullptr;
  for (const v1::Wheel& wheel : spec.wheels()) {
    const Version cuda = Version::Of(wheel.cuda());
    if (cuda.size() > 1 && (latest == nullptr || cuda > Version::Of(latest->cuda())))
      latest = &wheel;
  }
  if (latest == nullptr) return;
  const Version cuda = Version::Of(latest->cuda());
  const std::string built =
      Format("{} {} is built for CUDA {}", latest->name(), latest->version(), cuda.Text(2));
  const auto& change = plan.state.driver.change;
  const std::string& driver = change ? change->to().version() : plan.snapshot().gpus.driver();
  if (!driver.empty() && Version::Of(driver)[0] < DriverReleasedWith(cuda)) {
    plan.AddFinding(
        v1::Finding::WARNING, FindingId::kPythonPlatform, spec.path(),
        Format("{}, which is later than driver {}: that cannot compile its PTX", built, driver),
        Format("Upgrade the driver to {}, or use a build for an earlier CUDA.",
               DriverReleasedWith(cuda)));
  }
  std::string toolkit = plan.stack().default_toolkit();
  for (const v1::Service& service : plan.stack().services()) {
    if (service.python() == spec.name() && !service.toolkit().empty()) toolkit = service.toolkit();
  }
  if (const Version own = Version::Of(toolkit); own[0] == cuda[0] && own[1] < cuda[1]) {
    plan.AddFinding(v1::Finding::WARNING, FindingId::kPythonPlatform, spec.path(),
                    Format("{}, and its kernels would be compiled with toolkit {}", built, toolkit),
                    Format("If they use what came later, give it the toolkit {}.", cuda.Text(2)));
  }
}

}  // namespace

void CheckPlatform(NodePlan& plan, const v1::Python& spec) {
  CompareGlibc(plan, spec);
  CompareCudaMinor(plan, spec);
}

}  // namespace gpuform::agent
