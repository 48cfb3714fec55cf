#include "agent/resources/driver_checks.h"

#include "agent/driver/kernels.h"
#include "agent/driver/obstacles.h"
#include "agent/driver/parameters.h"
#include "agent/inspect/gpus.h"
#include "agent/resources/driver_packages.h"
#include "agent/resources/driver_sets.h"

namespace gpuform::agent {
namespace {

void AddDifferences(CheckId id, const std::string& subject, const Strings& differences,
                    const std::string& evidence, Checklist& list) {
  list.Add(id, subject, differences.empty() ? v1::Check::PASS : v1::Check::FAIL,
           differences.empty() ? evidence : JoinSome(differences));
}

void CheckDriverPackages(const NodePlan& plan, Checklist& list) {
  constexpr char kSubject[] = "the driver's packages";
  const auto packager = DriverPackager::Detect(plan.layout());
  const StatusOr<InstalledPackages> installed =
      packager ? packager->Installed() : Failed("the node has neither apt nor dnf");
  if (!installed.ok())
    return list.Add(CheckId::kDriverPackages, kSubject, v1::Check::UNKNOWN,
                    MessageOf(installed.status()));
  const DriverWish wish = WishOf(plan, packager->is_rpm(), *installed);
  Strings differences;
  if (const stored::DriverSet& kept = plan.snapshot().node.driver();
      kept.version() == wish.version) {
    for (const std::string& name : FindChangedPackages(kept, *installed)) {
      differences.push_back(installed->whole.contains(name)
                                ? Format("{} is {}", name, installed->whole.at(name).version())
                                : name + " is not installed");
    }
  }
  if (differences.empty() && !IsDriverInstalled(wish))
    differences.push_back(Format("they are not those of driver {} alone", wish.version));
  size_t held = 0;
  for (const auto& [name, package] : installed->whole) {
    if (!GoesWithDriver(name) || DriverVersionIn(package.version()) != wish.version) continue;
    if (!package.held()) differences.push_back(name + " is not held");
    ++held;
  }
  AddDifferences(CheckId::kDriverPackages, kSubject, differences,
                 Format("{} of {}, held", Count(held, "package"), wish.version), list);
}

void CheckDriverModule(const NodePlan& plan, Checklist& list) {
  const std::string& version = plan.stack().driver().version();
  const std::string loaded = LoadedDriver(plan.layout());
  const bool has_gpus = !GpusToDrive(plan.layout(), plan.snapshot().gpus).empty();
  Strings differences;
  if (loaded != version && (has_gpus || !loaded.empty()))
    differences.push_back(loaded.empty() ? "none is loaded"
                                         : Format("{} is loaded, not {}", loaded, version));
  const Strings kernels = KernelsToServe(plan.layout());
  for (const std::string& kernel : kernels) {
    if (!NvidiaModuleFiles(plan.layout(), kernel).contains("nvidia"))
      differences.push_back(
          Format("the kernel {} has none, so a boot of it loses the GPUs", kernel));
  }
  AddDifferences(CheckId::kDriverModule, "the driver's module", differences,
                 Format("{} is {} for {}", version, loaded.empty() ? "built" : "loaded, and built",
                        Join(kernels, " and ")),
                 list);
}

void CheckPersistenceMode(const probe::Gpus& gpus, Checklist& list) {
  constexpr char kSubject[] = "persistence mode";
  if (HasPersistenceMode(gpus))
    return list.Add(CheckId::kDriverPersistence, kSubject, v1::Check::PASS, "every GPU has it on");
  // If NVML fails, other checks say so.
  if (IsFromNvml(gpus) || gpus.would_start_gpus()) {
    list.Add(CheckId::kDriverPersistence, kSubject, v1::Check::FAIL,
             "the driver stops a GPU that nothing has open");
  }
}

}  // namespace

void CheckStackDriver(const NodePlan& plan, Checklist& list) {
  const v1::Driver& driver = plan.stack().driver();
  if (!ManagesDriver(plan.stack()) || driver.as_found()) return;
  CheckDriverPackages(plan, list);
  CheckDriverModule(plan, list);
  if (LoadedDriver(plan.layout()).empty()) return;
  if (!driver.parameters().empty()) {
    AddDifferences(CheckId::kDriverParameters, "the driver's parameters",
                   DescribeWrongParameters(plan.layout(), driver.parameters()),
                   "the loaded modules show no other values", list);
  }
  if (!driver.no_persistence() && !plan.snapshot().gpus.gpus().empty())
    CheckPersistenceMode(plan.snapshot().gpus, list);
}

}  // namespace gpuform::agent
