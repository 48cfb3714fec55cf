#include "agent/resources/driver_packages.h"

#include "agent/driver/install.h"
#include "agent/driver/kernels.h"
#include "agent/inspect/host_settings.h"
#include "agent/inspect/loader_config.h"
#include "agent/resources/driver_sets.h"
#include "agent/resources/packages.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

bool IsKernelImage(const std::string& name) {
  return GlobMatches("linux-image-*[0-9].[0-9]*", name) || GlobMatches("kernel*-core", name);
}

bool HasCompiledModules(const stored::DriverSet& set, const DriverOrder& order) {
  const auto is_compiled = [](const std::string& name) {
    return HoldsModules(name) && !StrContains(name, "dkms");
  };
  if (Any(KeysOf(order.installs), HoldsModules)) return Any(KeysOf(order.installs), is_compiled);
  return Any(set.packages(), [&](auto& one) { return is_compiled(one.name()); });
}

// The packages of `set` that `other` lacks, or has at another version.
Strings PackagesOnlyIn(const stored::DriverSet& set, const stored::DriverSet& other) {
  Strings names;
  for (const DriverPackage& package : set.packages()) {
    const DriverPackage* same = FindPackage(other, package.name());
    if (same == nullptr || same->version() != package.version()) names.push_back(package.name());
  }
  return names;
}

}  // namespace

DriverWish WishOf(const NodePlan& plan, bool is_rpm, const InstalledPackages& installed) {
  const v1::Driver& driver = plan.stack().driver();
  const bool needs_nvlsm = HasNvswitchesBehindBridges(plan.layout());
  return {.is_rpm = is_rpm,
          .version = driver.version().empty() ? driver.wanted() : driver.version(),
          .proprietary = driver.proprietary(),
          .needs_fabric_manager = HasNvswitches(plan.layout()),
          .needs_nvlsm = needs_nvlsm,
          .installed = installed.Versions(),
          .kernels = KernelsToServe(plan.layout())};
}

Status DriverPackagePlanner::AskForVersion() {
  DriverWish wish = WishOf(plan_, packager_.is_rpm(), installed_);
  ASSIGN_OR_RETURN(const OfferedPackages offered, packager_.Offered(CandidatePackages(wish)));
  Strings versions = OfferedDrivers(wish, offered);
  DriverWish present = wish;
  present.version = change_.from().version();
  if (Version::Of(present.version).StartsWith(Version::Of(wish.version)) &&
      IsDriverInstalled(present)) {
    AddOnce(versions, present.version);
    std::ranges::sort(versions, std::greater(), Version::Of);
  }
  plan_.needs.drivers = versions;
  if (!versions.empty()) return OkStatus();
  // The reason may be more exact than that the branch is missing, as for Fabric Manager.
  wish.needs_fabric_manager = wish.needs_nvlsm = false;
  wish.installed.clear();
  if (const Strings bare = OfferedDrivers(wish, offered); !bare.empty()) wish.version = bare[0];
  present = WishOf(plan_, wish.is_rpm, installed_);
  present.version = wish.version;
  return Error(ChooseDriverPackages(present, offered).status()).Fix("{}", HowToFindPackages(plan_));
}

Status DriverPackagePlanner::PlanStackVersion() {
  const DriverWish wish = WishOf(plan_, packager_.is_rpm(), installed_);
  stored::DriverSet& to = *change_.mutable_to();
  const stored::DriverSet& kept = plan_.snapshot().node.driver();
  const bool has_lost_some =
      kept.version() == wish.version && !FindChangedPackages(kept, installed_).empty();
  const bool is_installed = IsDriverInstalled(wish);
  *to.mutable_packages() = change_.from().packages();
  if (has_lost_some && HasKeptSet()) {
    *to.mutable_packages() = kept.packages();
    *to.mutable_builds() = kept.builds();
    RETURN_IF_ERROR(PreviewReturn());
  } else if (!is_installed || has_lost_some) {
    RETURN_IF_ERROR(ChooseFromRepositories(wish));
  } else {
    PlanReinstall();
  }
  if (const std::string plugin = packager_.MissingForHolds(); !plugin.empty()) {
    ASSIGN_OR_RETURN(const OfferedPackages offered, packager_.Offered({plugin}));
    if (offered.contains(plugin)) {
      order_.installs[plugin] = "";
    } else {
      plan_.AddFinding(v1::Finding::WARNING, FindingId::kPackagesMissing, plugin,
                       "without dnf's versionlock plugin, an upgrade can still change the driver",
                       "Make a repository that has it available, and apply again.");
    }
  }
  RETURN_IF_ERROR(Finish());
  for (DriverPackage& package : *to.mutable_packages()) {
    if (DriverVersionIn(package.version()) == wish.version) package.set_held(true);
  }
  for (const std::string& name : KernelsToHold(PackageNamesOf(to))) {
    if (installed_.whole.contains(name) && !Contains(to.kernel_holds(), name))
      to.add_kernel_holds(name);
  }
  return OkStatus();
}

Status DriverPackagePlanner::PlanReturn() {
  // An earlier set names a blob only for what the next change replaced.
  for (DriverPackage& package : *change_.mutable_to()->mutable_packages())
    FindKeptBlob(plan_.layout(), plan_.snapshot().node, package);
  RETURN_IF_ERROR(PreviewReturn());
  return Finish();
}

Status DriverPackagePlanner::PlanOnlyModules() { return Finish(); }

// Whether the node's blobs can undo all that has happened to the packages since the last change.
bool DriverPackagePlanner::HasKeptSet() const {
  const stored::DriverSet& kept = plan_.snapshot().node.driver();
  return kept.proprietary() == plan_.stack().driver().proprietary() &&
         !Any(PackagesOnlyIn(kept, change_.from()), [&](const std::string& name) {
           DriverPackage package = *FindPackage(kept, name);
           FindKeptBlob(plan_.layout(), plan_.snapshot().node, package);
           return package.sha256().empty();
         });
}

Status DriverPackagePlanner::ChooseFromRepositories(const DriverWish& wish) {
  const stored::DriverSet& kept = plan_.snapshot().node.driver();
  const Strings lost = kept.version() == wish.version && kept.proprietary() == wish.proprietary
                           ? FindChangedPackages(kept, installed_)
                           : Strings();
  ASSIGN_OR_RETURN(const OfferedPackages offered, packager_.Offered(CandidatePackages(wish)));
  const StatusOr<DriverOrder> order = ChooseDriverPackages(wish, offered);
  if (!order.ok()) {
    DriverWish branch = wish;
    branch.version = Version::Of(wish.version).Text(1);
    const Strings others = OfferedDrivers(branch, offered);
    return Error(order.status())
        .Fix("{}", others.empty() ? HowToFindPackages(plan_)
                                  : Format("They have {}. Name one of those, or run `gpuform lock "
                                           "--upgrade` if the playbook has only the branch.",
                                           JoinSome(others, 5)));
  }
  order_ = *order;
  for (const std::string& name : lost)
    order_.installs.try_emplace(name, FindPackage(kept, name)->version());
  plan_.state.driver.needs_rehearsal = true;
  return OkStatus();
}

// Something that was installed since may depend on the present driver.
Status DriverPackagePlanner::PreviewReturn() {
  ASSIGN_OR_RETURN(const PackageFiles files, PackageFiles::Create(plan_.layout(), packager_));
  ASSIGN_OR_RETURN(const LocalOrder order,
                   OrderForSet(change_.to(), change_.from(), installed_, files, false));
  if (order.files.empty() && order.removals.empty()) return OkStatus();
  ASSIGN_OR_RETURN(const PackageEffects effects, packager_.Preview(order));
  RETURN_IF_ERROR(CheckEffects(effects));
  for (const std::string& name : KeysOf(effects.removes)) TrackInstalled(name);
  for (const std::string& name : KeysOf(effects.replaces)) TrackInstalled(name);
  return OkStatus();
}

// The driver's libraries are what its users lose first when someone deletes files by hand.
void DriverPackagePlanner::PlanReinstall() {
  if (!plan_.layout().root.empty()) return;
  const LoaderCache cache = ReadLoaderCache(plan_.layout().LoaderCache()).value_or(LoaderCache());
  const bool lacks_library = Any(Strings{"libcuda.so.1", "libnvidia-ml.so.1"}, [&](auto& soname) {
    return !cache.contains(soname) || !RealPath(cache.at(soname));
  });
  if (!lacks_library) return;
  change_.set_reinstalls(true);
  plan_.state.driver.needs_rehearsal = true;
  for (const DriverPackage& package : change_.to().packages()) {
    if (package.sha256().empty() && DriverVersionIn(package.version()) == change_.to().version())
      plan_.state.driver.to_fetch[package.name()] = package.version();
  }
  plan_.AddChange(kDriverResource,
                  "install the driver's packages again, since libraries are missing");
}

// Asks for the headers of each kernel that the modules must be compiled for.
void DriverPackagePlanner::AddMissingHeaders() {
  const stored::DriverSet& to = change_.to();
  if (to.version().empty()) return;
  const bool keeps_modules = !Any(KeysOf(order_.installs), HoldsModules) &&
                             !Any(PackagesOnlyIn(to, change_.from()), HoldsModules) &&
                             to.version() == change_.from().version();
  for (const std::string& kernel : change_.kernels()) {
    if (keeps_modules && ModuleVersionOnDisk(plan_.layout(), kernel) == to.version()) continue;
    change_.set_installs(true);
    const std::string compiled = PrecompiledModulesFor(PackageNamesOf(to), kernel);
    if (!compiled.empty() && !Any(KeysOf(order_.installs), HoldsModules) &&
        FindPackage(to, compiled) == nullptr) {
      order_.installs[compiled] = "";
      plan_.state.driver.needs_rehearsal = true;
      continue;
    }
    if (keeps_modules)
      plan_.AddChange(kDriverResource, Format("build its modules for the kernel {}", kernel));
    const bool is_kept = Any(to.builds(), [&](auto& build) { return build.kernel() == kernel; }) ||
                         Any(to.runfile().paths(),
                             [&](auto& path) { return StrContains(path, "/" + kernel + "/"); });
    if (is_kept || (!keeps_modules && HasCompiledModules(to, order_))) continue;
    plan_.state.driver.needs_rehearsal = true;
    if (!HasKernelHeaders(plan_.layout(), kernel))
      order_.installs[packager_.HeadersOf(kernel)] = "";
  }
}

Status DriverPackagePlanner::CheckEffects(const PackageEffects& effects) const {
  Strings removed = KeysOf(effects.removes);
  std::erase_if(removed, GoesWithDriver);
  if (!removed.empty()) {
    return Refused("changing the driver would remove {}", JoinSome(removed, 10))
        .Id(FindingId::kPackagesRemoval)
        .Fix("If that is wanted, remove it by hand first.");
  }
  for (const auto* packages : {&effects.installs, &effects.replaces}) {
    for (const std::string& name : KeysOf(*packages)) {
      const auto now = installed_.whole.find(name);
      const bool is_held = now != installed_.whole.end() && now->second.held();
      if (!IsKernelImage(name) && (!is_held || GoesWithDriver(name))) continue;
      return Refused("the driver needs another {}, which is {}", name,
                     IsKernelImage(name) ? "a kernel" : "held")
          .Id(FindingId::kPackagesState)
          .Fix("Upgrade that package first.");
    }
  }
  return OkStatus();
}

// Makes an installed package part of the set that an undo returns to.
void DriverPackagePlanner::TrackInstalled(const std::string& name) {
  const auto now = installed_.whole.find(name);
  if (now == installed_.whole.end() || FindPackage(change_.from(), name) != nullptr) return;
  DriverPackage package = now->second;
  FindKeptBlob(plan_.layout(), plan_.snapshot().node, package);
  PutPackage(package, *change_.mutable_from());
}

void DriverPackagePlanner::AddIncoming(const std::string& name, const std::string& version) {
  const auto now = installed_.whole.find(name);
  DriverPackage package = now == installed_.whole.end() ? DriverPackage() : now->second;
  package.set_name(name);
  package.set_version(version);
  if (now == installed_.whole.end() && !packager_.is_rpm())
    package.set_automatic(!order_.installs.contains(name));
  FindKeptBlob(plan_.layout(), plan_.snapshot().node, package);
  if (package.sha256().empty()) plan_.state.driver.to_fetch[name] = version;
  if (!GoesWithDriver(name)) {
    *change_.add_prerequisites() = package;
    return;
  }
  TrackInstalled(name);
  PutPackage(package, *change_.mutable_to());
}

Status DriverPackagePlanner::ResolveOrder() {
  if (order_.installs.empty()) return OkStatus();
  for (const std::string& kernel : change_.kernels()) {
    const std::string headers = packager_.HeadersOf(kernel);
    if (!order_.installs.contains(headers) || packager_.Resolve({{{headers, ""}}}, "0").ok())
      continue;
    return Refused(
               "the modules must be compiled for the kernel {}, and the node's repositories do "
               "not have its headers",
               kernel)
        .Id(FindingId::kDriverBuild)
        .Fix("Install {} by hand, or move to a kernel that the repositories still have.", headers);
  }
  ASSIGN_OR_RETURN(const PackageEffects effects, packager_.Resolve(order_, change_.to().version()));
  RETURN_IF_ERROR(CheckEffects(effects));
  for (const std::string& name : KeysOf(effects.removes)) {
    TrackInstalled(name);
    DropPackage(name, *change_.mutable_to());
  }
  for (const auto* packages : {&effects.installs, &effects.replaces}) {
    for (const auto& [name, version] : *packages) AddIncoming(name, version);
  }
  return OkStatus();
}

Status DriverPackagePlanner::Finish() {
  AddMissingHeaders();
  const bool changes_packages = !order_.installs.empty() || change_.installs() ||
                                !PackagesOnlyIn(change_.to(), change_.from()).empty();
  if (changes_packages && !installed_.broken.empty()) {
    return Refused("these packages are half installed: {}", JoinSome(installed_.broken))
        .Id(FindingId::kPackagesState)
        .Fix(
            "Finish or remove them first, as with `dpkg --configure -a`. Until then the driver's "
            "change could not be undone.");
  }
  RETURN_IF_ERROR(ResolveOrder());
  const Strings incoming = PackagesOnlyIn(change_.to(), change_.from());
  Strings outgoing = PackagesOnlyIn(change_.from(), change_.to());
  std::erase_if(outgoing, [&](auto& name) { return Contains(incoming, name); });
  Strings prerequisites;
  for (const DriverPackage& one : change_.prerequisites()) prerequisites.push_back(one.name());
  if (!incoming.empty()) plan_.AddChange(kDriverResource, "install " + Join(incoming));
  if (!outgoing.empty()) plan_.AddChange(kDriverResource, "remove " + Join(outgoing));
  if (!prerequisites.empty()) {
    plan_.AddChange(kDriverResource, Format("install or upgrade {} for it; an undo leaves that",
                                            JoinSome(prerequisites, 10)));
  }
  if (!incoming.empty() || !outgoing.empty() || !prerequisites.empty() || change_.reinstalls() ||
      change_.from().has_runfile() != change_.to().has_runfile())
    change_.set_installs(true);
  return OkStatus();
}

}  // namespace gpuform::agent
