#include "agent/resources/driver_sets.h"

#include "agent/driver/daemons.h"
#include "agent/driver/kernels.h"
#include "agent/driver/modules.h"
#include "agent/driver/runfile.h"
#include "agent/host/boot.h"
#include "agent/inspect/gpus.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The version of the packaged libraries, or else of the packaged modules. Ubuntu leaves the
// packages of an older branch behind, empty, so the highest counts.
std::string PackagedVersionOf(const stored::DriverSet& set) {
  std::pair<bool, Version> best;
  std::string version;
  for (const DriverPackage& package : set.packages()) {
    const std::string own = DriverVersionIn(package.version());
    const std::pair rank(HoldsLibcuda(package.name()), Version::Of(own));
    if (own.empty() || (!rank.first && !HoldsModules(package.name())) || rank <= best) continue;
    best = rank;
    version = own;
  }
  return version;
}

Status CannotPutBack(const std::string& why) {
  return Refused("gpuform could not put the present driver back: {}", why)
      .Id(FindingId::kDriverIrreversible)
      .Fix("Leave the host with one driver, from packages or from NVIDIA's runfile, or with none.");
}

// An untracked package that a change replaces was there in the earlier generations too.
void AddUntrackedPackages(const stored::Node& now, const stored::DriverSet& from,
                          stored::DriverSet& earlier) {
  for (const DriverPackage& package : from.packages()) {
    if (!IsTiedToDriver(package.name(), package.version()) &&
        FindPackage(now.driver(), package.name()) == nullptr &&
        FindPackage(earlier, package.name()) == nullptr)
      PutPackage(package, earlier);
  }
}

}  // namespace

Strings PackageNamesOf(const stored::DriverSet& set) {
  Strings names;
  for (const DriverPackage& package : set.packages()) names.push_back(package.name());
  return names;
}

void DropPackage(const std::string& name, stored::DriverSet& set) {
  auto& packages = *set.mutable_packages();
  const auto found = std::ranges::find(packages, name, &DriverPackage::name);
  if (found != packages.end()) packages.erase(found);
}

void PutPackage(const DriverPackage& package, stored::DriverSet& set) {
  DropPackage(package.name(), set);
  *set.add_packages() = package;
  std::sort(set.mutable_packages()->begin(), set.mutable_packages()->end(),
            [](auto& a, auto& b) { return a.name() < b.name(); });
}

StatusOr<stored::DriverSet> ReadDriverSet(const NodeSnapshot& snapshot,
                                          const InstalledPackages& installed) {
  const Layout& layout = snapshot.layout;
  stored::DriverSet set;
  for (const auto& [name, package] : installed.whole) {
    if (IsTiedToDriver(name, package.version()) ||
        FindPackage(snapshot.node.driver(), name) != nullptr)
      FindKeptBlob(layout, snapshot.node, *set.add_packages() = package);
  }
  for (const std::string& name : KernelsToHold(PackageNamesOf(set))) {
    if (installed.whole.contains(name) && installed.whole.at(name).held())
      set.add_kernel_holds(name);
  }
  set.set_version(PackagedVersionOf(set));
  if (const std::string runfile = InstalledRunfileVersion(layout); !runfile.empty()) {
    if (!set.version().empty() && set.version() != runfile) {
      return CannotPutBack(Format("the host has both the packages of {} and a runfile's {}",
                                  set.version(), runfile));
    }
    if (set.version().empty()) set.mutable_runfile();
    set.set_version(runfile);
  }
  if (const auto files = NvidiaModuleFiles(layout, KernelRelease(layout));
      set.version().empty() && files.contains("nvidia"))
    return CannotPutBack(files.at("nvidia") + " is from neither a package nor a runfile");
  const Strings modules = LoadedDriverModules(layout);
  set.mutable_modules()->Assign(modules.begin(), modules.end());
  set.set_proprietary(snapshot.gpus.proprietary_modules());
  set.set_persistence_mode(HasPersistenceMode(snapshot.gpus));
  RecordDriverDaemons(set);
  return set;
}

bool HasPersistenceMode(const probe::Gpus& gpus) {
  return IsFromNvml(gpus) && !Any(gpus.gpus(), [](const probe::Gpus::Gpu& gpu) {
           return gpu.health().has_persistence_mode() && !gpu.health().persistence_mode();
         });
}

Strings FindChangedPackages(const stored::DriverSet& set, const InstalledPackages& installed) {
  Strings changed;
  for (const DriverPackage& package : set.packages()) {
    const auto now = installed.whole.find(package.name());
    if (DriverVersionIn(package.version()) == set.version() &&
        (now == installed.whole.end() || DriverVersionIn(now->second.version()) != set.version()))
      changed.push_back(package.name());
  }
  return changed;
}

void FindKeptBlob(const Layout& layout, const stored::Node& node, DriverPackage& package) {
  std::vector<const stored::DriverSet*> sets = {&node.driver()};
  for (const stored::EarlierDriver& earlier : node.earlier_drivers())
    sets.push_back(&earlier.set());
  package.clear_sha256();
  for (const stored::DriverSet* set : sets) {
    const DriverPackage* kept = FindPackage(*set, package.name());
    if (kept != nullptr && kept->version() == package.version() && !kept->sha256().empty() &&
        Exists(layout.Blob(kept->sha256())))
      package.set_sha256(kept->sha256());
  }
}

const stored::DriverSet* EarlierDriverOf(const stored::Node& node, uint32_t generation) {
  for (const stored::EarlierDriver& earlier : node.earlier_drivers()) {
    if (Contains(earlier.generations(), generation)) return &earlier.set();
  }
  return nullptr;
}

void RecordDriverSwitch(const stored::Node& now, const stored::DriverSwitch& change,
                        stored::Node& next) {
  *next.mutable_driver() = change.to();
  // A repair only returns to the generation's own driver.
  if (next.generation() == now.generation()) return;
  next.clear_earlier_drivers();
  for (const stored::EarlierDriver& earlier : now.earlier_drivers()) {
    if (Contains(earlier.generations(), next.generation())) continue;
    AddUntrackedPackages(now, change.from(),
                         *(*next.add_earlier_drivers() = earlier).mutable_set());
  }
  stored::EarlierDriver& left = *next.add_earlier_drivers();
  *left.mutable_set() = change.from();
  for (uint32_t number = 0; number <= now.newest_generation(); ++number) {
    if (number != next.generation() && EarlierDriverOf(now, number) == nullptr)
      left.add_generations(number);
  }
}

stored::DriverSet WithPresentCompany(stored::DriverSet earlier, const stored::DriverSet& now) {
  const auto merge = [](auto& list, const auto& present, const Strings& own) {
    Strings merged;
    std::ranges::copy_if(list, std::back_inserter(merged),
                         [&](auto& one) { return Contains(own, one); });
    std::ranges::copy_if(present, std::back_inserter(merged),
                         [&](auto& one) { return !Contains(own, one); });
    list.Assign(merged.begin(), merged.end());
  };
  const Strings daemons = {kPersistenceDaemon, kFabricManagerUnit};
  merge(*earlier.mutable_running_units(), now.running_units(), daemons);
  merge(*earlier.mutable_enabled_units(), now.enabled_units(), daemons);
  if (!earlier.modules().empty())
    merge(*earlier.mutable_modules(), now.modules(), {kCudaModules.begin(), kCudaModules.end()});
  return earlier;
}

Strings BlobsOfDriver(const stored::DriverSet& set) {
  Strings blobs = {set.runfile().sha256()};
  for (const DriverPackage& package : set.packages()) blobs.push_back(package.sha256());
  for (const stored::DriverSet::Build& build : set.builds()) blobs.push_back(build.sha256());
  std::erase(blobs, "");
  return blobs;
}

}  // namespace gpuform::agent
