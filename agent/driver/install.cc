#include "agent/driver/install.h"

#include "agent/driver/dkms.h"
#include "agent/driver/file_archive.h"
#include "agent/driver/runfile.h"
#include "agent/host/blobs.h"
#include "agent/host/file_system.h"
#include "agent/host/machine.h"
#include "agent/inspect/boot_kernels.h"

namespace gpuform::agent {
namespace {

constexpr std::chrono::minutes kPackageLockPatience{30};

std::string InstallMarker(const Layout& layout) { return layout.state + "/driver-installing"; }

bool HasPackage(const stored::DriverSet& set, const std::string& name) {
  return FindPackage(set, name) != nullptr;
}

bool IsInstalledAsIs(const DriverPackage& package, const InstalledPackages& installed) {
  const auto now = installed.whole.find(package.name());
  return now != installed.whole.end() && now->second.version() == package.version();
}

// An apt or dnf that a killed agent started goes on by itself, and so may an unattended upgrade.
Status AwaitPackageManager(const Layout& layout) {
  const auto manager = PackageManager::Detect(layout);
  const int holder = manager ? manager->AwaitLock(kPackageLockPatience, [](int) {}) : 0;
  if (holder == 0) return OkStatus();
  return Refused("{} does not let go of {}'s lock", ProcessName(holder), manager->name())
      .Id(FindingId::kPackagesLock);
}

// One installation, in either direction. Use it once.
class SetInstaller {
 public:
  SetInstaller(const Layout& layout, const stored::DriverSwitch& change, bool is_undo)
      : layout_(layout),
        change_(change),
        is_undo_(is_undo),
        wanted_(is_undo ? change.from() : change.to()),
        other_(is_undo ? change.to() : change.from()),
        packager_(DriverPackager::Detect(layout)),
        was_interrupted_(IsDriverHalfInstalled(layout)) {}

  Status Run() {
    if (!packager_) return Failed("the node no longer has apt or dnf");
    // An install that never began needs no lock, which someone else may be holding.
    if (is_undo_ && !was_interrupted_ && IsThereAlready())
      return SyncFileSystem(layout_.root + "/var/lib");
    RETURN_IF_ERROR(AwaitPackageManager(layout_));
    if (change_.installs()) RETURN_IF_ERROR(ReplaceFiles());
    RETURN_IF_ERROR(RestoreMarks());
    return SyncFileSystem(layout_.root + "/var/lib");
  }

 private:
  bool IsThereAlready() const {
    const StatusOr<InstalledPackages> installed = packager_->Installed();
    if (!installed.ok() || wanted_.has_runfile() == InstalledRunfileVersion(layout_).empty())
      return false;
    const auto differs = [&](const DriverPackage& package) {
      return !IsInstalledAsIs(package, *installed) ||
             installed->whole.at(package.name()).held() != package.held() ||
             installed->whole.at(package.name()).automatic() != package.automatic();
    };
    const auto is_extra = [&](const DriverPackage& package) {
      return installed->whole.contains(package.name()) && !HasPackage(wanted_, package.name());
    };
    return !Any(wanted_.packages(), differs) && !Any(other_.packages(), is_extra) &&
           std::ranges::is_permutation(wanted_.kernel_holds(), other_.kernel_holds());
  }

  Status RestoreMarks() const {
    std::vector<DriverPackage> marked(wanted_.packages().begin(), wanted_.packages().end());
    Strings released;
    for (const DriverPackage& package : other_.packages()) {
      if (!HasPackage(wanted_, package.name())) released.push_back(package.name());
    }
    for (const std::string& name : other_.kernel_holds()) {
      if (!Contains(wanted_.kernel_holds(), name)) released.push_back(name);
    }
    if (!wanted_.kernel_holds().empty()) {
      ASSIGN_OR_RETURN(const InstalledPackages installed, packager_->Installed());
      for (const auto& [name, package] : installed.whole) {
        if (Contains(wanted_.kernel_holds(), name)) marked.emplace_back(package).set_held(true);
      }
    }
    return packager_->Mark(marked, released);
  }

  Status ReplaceFiles() {
    RETURN_IF_ERROR(WriteFileAtomically(InstallMarker(layout_), ""));
    RETURN_IF_ERROR(AllowDkmsBuilds(layout_, other_));
    if (other_.has_runfile() && !wanted_.has_runfile())
      RETURN_IF_ERROR(RemoveRunfile(layout_, other_.runfile()));
    RETURN_IF_ERROR(SkipDkmsBuilds(layout_, wanted_));
    Status replaced = ReplacePackages();
    replaced.Update(AllowDkmsBuilds(layout_, wanted_));
    // A script that fails for its own reasons must not keep the old modules from coming back.
    if (!is_undo_) RETURN_IF_ERROR(replaced);
    if (wanted_.has_runfile() && !other_.has_runfile())
      RETURN_IF_ERROR(RestoreRunfile(layout_, wanted_.runfile()));
    replaced.Update(InstallDkmsModules(layout_, wanted_, Kernels()));
    if (!change_.edits_sha256().empty() && !wanted_.packages().empty())
      RETURN_IF_ERROR(RestorePaths(layout_, change_.edits_sha256()));
    for (const char* folder : {"/usr/lib", "/etc", "/var/lib", "/boot"}) {
      if (IsFolder(layout_.root + folder)) RETURN_IF_ERROR(SyncFileSystem(layout_.root + folder));
    }
    RETURN_IF_ERROR(replaced);
    RETURN_IF_ERROR(RemoveTree(InstallMarker(layout_)));
    return SyncFolder(layout_.state);
  }

  // An undo compiles nothing, and gives modules to the kernels that had them.
  Strings Kernels() const {
    Strings kernels;
    if (!is_undo_) kernels.assign(change_.kernels().begin(), change_.kernels().end());
    for (const stored::DriverSet::Build& build : wanted_.builds()) {
      if (Contains(InstalledKernels(layout_.root), build.kernel()))
        AddOnce(kernels, build.kernel());
    }
    return kernels;
  }

  Status ReplacePackages() const {
    ASSIGN_OR_RETURN(InstalledPackages installed, packager_->Installed());
    bool needs_prerequisites = !is_undo_;
    if (was_interrupted_) {
      Strings broken = installed.broken;
      std::erase_if(broken, [&](const std::string& name) {
        return !HasPackage(wanted_, name) && !HasPackage(other_, name);
      });
      RETURN_IF_ERROR(packager_->ForceOut(broken));
      ASSIGN_OR_RETURN(installed, packager_->Installed());
      // One that is half installed can only be finished, since it may have replaced an older one.
      needs_prerequisites |= Any(change_.prerequisites(),
                                 [&](auto& one) { return Contains(installed.broken, one.name()); });
    }
    ASSIGN_OR_RETURN(const PackageFiles files, PackageFiles::Create(layout_, *packager_));
    const bool reinstalls = was_interrupted_ || (change_.reinstalls() && !is_undo_);
    ASSIGN_OR_RETURN(LocalOrder order, OrderForSet(wanted_, other_, installed, files, reinstalls));
    for (const DriverPackage& package : change_.prerequisites()) {
      if (!needs_prerequisites || IsInstalledAsIs(package, installed) ||
          HasPackage(wanted_, package.name()))
        continue;
      ASSIGN_OR_RETURN(order.files.emplace_back(), files.PathOf(package));
    }
    if (order.files.empty() && order.removals.empty()) return OkStatus();
    return packager_->Install(order);
  }

  const Layout& layout_;
  const stored::DriverSwitch& change_;
  const bool is_undo_;
  const stored::DriverSet& wanted_;
  const stored::DriverSet& other_;
  const std::unique_ptr<const DriverPackager> packager_;
  const bool was_interrupted_;
};

}  // namespace

StatusOr<PackageFiles> PackageFiles::Create(const Layout& layout, const DriverPackager& packager) {
  ASSIGN_OR_RETURN(ScratchFolder folder, ScratchFolder::Create("/tmp"));
  return PackageFiles(layout, std::move(folder), packager.Extension());
}

StatusOr<std::string> PackageFiles::PathOf(const DriverPackage& package) const {
  if (package.sha256().empty() || !IsIntactBlob(layout_.Blob(package.sha256()))) {
    return Refused("the node has no intact copy of the package {} {}", package.name(),
                   package.version())
        .Id(FindingId::kDriverIrreversible)
        .Fix(
            "Apply a playbook that names that version of the driver, with its repository in "
            "reach.");
  }
  const std::string name = package.sha256() + extension_;
  RETURN_IF_ERROR(MakeLinkInside(folder_.path(), name, layout_.Blob(package.sha256())));
  return folder_.path() + "/" + name;
}

StatusOr<LocalOrder> OrderForSet(const stored::DriverSet& wanted, const stored::DriverSet& other,
                                 const InstalledPackages& installed, const PackageFiles& files,
                                 bool reinstalls) {
  // The scripts of a purge run last, and would delete users and folders that the two drivers share.
  LocalOrder order = {.purges = wanted.packages().empty()};
  for (const DriverPackage& package : wanted.packages()) {
    // A package without a blob is one that the change does not touch.
    if (IsInstalledAsIs(package, installed) && (!reinstalls || package.sha256().empty())) continue;
    ASSIGN_OR_RETURN(order.files.emplace_back(), files.PathOf(package));
  }
  for (const DriverPackage& package : other.packages()) {
    if (installed.whole.contains(package.name()) && !HasPackage(wanted, package.name()))
      order.removals.push_back(package.name());
  }
  return order;
}

bool IsDriverHalfInstalled(const Layout& layout) { return Exists(InstallMarker(layout)); }

Status InstallDriverSet(const Layout& layout, const stored::DriverSwitch& change) {
  return SetInstaller(layout, change, /*is_undo=*/false).Run();
}

Status CheckRestoreResolves(const Layout& layout, const stored::DriverSwitch& change) {
  const auto packager = DriverPackager::Detect(layout);
  if (!packager) return OkStatus();
  ASSIGN_OR_RETURN(const InstalledPackages installed, packager->Installed());
  ASSIGN_OR_RETURN(const PackageFiles files, PackageFiles::Create(layout, *packager));
  ASSIGN_OR_RETURN(const LocalOrder order,
                   OrderForSet(change.from(), change.to(), installed, files, false));
  if (order.files.empty()) return OkStatus();
  const StatusOr<PackageEffects> effects = packager->Preview(order);
  Strings removed = effects.ok() ? KeysOf(effects->removes) : Strings();
  std::erase_if(removed, GoesWithDriver);
  if (effects.ok() && removed.empty()) return OkStatus();
  return Refused(
             "the change could not be undone: {}",
             effects.ok() ? "that would remove " + JoinSome(removed) : MessageOf(effects.status()))
      .Id(FindingId::kDriverIrreversible)
      .Fix("Remove the package that ties the old driver to others, or upgrade those first.");
}

Status RestoreDriverSet(const Layout& layout, const stored::DriverSwitch& change) {
  return SetInstaller(layout, change, /*is_undo=*/true).Run();
}

}  // namespace gpuform::agent
