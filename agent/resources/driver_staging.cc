#include "agent/resources/driver_staging.h"

#include "agent/driver/dkms.h"
#include "agent/driver/file_archive.h"
#include "agent/driver/install_rehearsal.h"
#include "agent/driver/runfile.h"
#include "agent/host/blobs.h"
#include "agent/resources/driver_sets.h"
#include "agent/resources/packages.h"
#include "common/folder.h"
#include "common/protocol.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// Its first line is a digest of what was staged, by which release and on what. A DriverSwitch
// follows.
std::string StagedDriverFile(const Layout& layout) { return layout.state + "/driver-staged"; }

bool IsSamePackage(const DriverPackage& a, const DriverPackage& b) {
  return a.name() == b.name() && a.version() == b.version();
}

// Use it once.
class DriverStager {
 public:
  DriverStager(NodePlan& plan, const ProgressCallback& progress)
      : plan_(plan),
        layout_(plan.layout()),
        change_(*plan.state.driver.change),
        progress_(progress),
        packager_(DriverPackager::Detect(layout_)) {}

  Status Run() {
    if (!packager_) return Failed("the node no longer has apt or dnf");
    RETURN_IF_ERROR(RemoveTree(DriverScratchParent(layout_)));
    RETURN_IF_ERROR(MakeFolders(DriverScratchParent(layout_), 0700));
    ASSIGN_OR_RETURN(const std::string key, KeyOfChange());
    if (!RecallStaged(key)) {
      RETURN_IF_ERROR(FetchNewPackages());
      RETURN_IF_ERROR(SaveOldDriver());
      // Below another root folder there is no real node to rehearse on.
      if (plan_.state.driver.needs_rehearsal && layout_.root.empty()) {
        progress_(Format("rehearsing the install of driver {}, with its modules for {}",
                         change_.to().version(), Join(change_.kernels(), " and ")));
        RETURN_IF_ERROR(RehearseDriverInstall(layout_, change_));
      }
      WriteFileAtomically(StagedDriverFile(layout_), key + "\n" + change_.SerializeAsString(), 0600)
          .IgnoreError();
    }
    RETURN_IF_ERROR(SaveEdits());
    return RemoveTree(DriverScratchParent(layout_));
  }

 private:
  StatusOr<std::string> KeyOfChange() const {
    Sha256 key;
    key.AddField(ProgramVersion());
    ASSIGN_OR_RETURN(const auto* installed, plan_.snapshot().InstalledPackages());
    for (const auto& [name, version] : *installed) key.AddField(name + " " + version);
    for (const stored::DriverSet* set : {&change_.from(), &change_.to()}) {
      key.AddField(set->version());
      for (const DriverPackage& package : set->packages())
        key.AddField(package.SerializeAsString());
    }
    for (const auto& one : change_.prerequisites()) key.AddField(one.SerializeAsString());
    for (const auto& one : change_.parameters()) key.AddField(one.SerializeAsString());
    key.AddField(Join(change_.kernels()));
    return key.Finish();
  }

  bool RecallStaged(const std::string& key) {
    const std::string text = ReadFile(StagedDriverFile(layout_)).value_or("");
    stored::DriverSwitch staged;
    if (!text.starts_with(key + "\n") || !staged.ParseFromString(text.substr(key.size() + 1)))
      return false;
    Strings blobs = BlobsOfDriver(staged.from());
    std::ranges::move(BlobsOfDriver(staged.to()), std::back_inserter(blobs));
    for (const DriverPackage& one : staged.prerequisites()) blobs.push_back(one.sha256());
    if (Any(blobs, [&](auto& blob) { return !IsIntactBlob(layout_.Blob(blob)); })) return false;
    const auto take_blobs = [](const stored::DriverSet& from, stored::DriverSet& set) {
      *set.mutable_packages() = from.packages();
      *set.mutable_builds() = from.builds();
      if (from.has_runfile()) *set.mutable_runfile() = from.runfile();
    };
    take_blobs(staged.from(), *change_.mutable_from());
    take_blobs(staged.to(), *change_.mutable_to());
    *change_.mutable_prerequisites() = staged.prerequisites();
    return true;
  }

  // Moves the package files in `folder` into blobs, and names those wherever the change has them.
  Status KeepPackagesIn(const std::string& folder) {
    for (const std::string& file : Glob(folder + "/*" + packager_->Extension())) {
      ASSIGN_OR_RETURN(const DriverPackage found, packager_->Identify(file));
      ASSIGN_OR_RETURN(const std::string sha256, KeepAsBlob(layout_, file));
      for (auto* list :
           {change_.mutable_from()->mutable_packages(), change_.mutable_to()->mutable_packages(),
            change_.mutable_prerequisites()}) {
        for (DriverPackage& package : *list) {
          if (IsSamePackage(package, found)) package.set_sha256(sha256);
        }
      }
    }
    return OkStatus();
  }

  Status FetchNewPackages() {
    const std::map<std::string, std::string>& wanted = plan_.state.driver.to_fetch;
    if (wanted.empty()) return OkStatus();
    progress_(Format("downloading {} for driver {}", Count(wanted.size(), "package"),
                     change_.to().version()));
    ASSIGN_OR_RETURN(const ScratchFolder folder,
                     ScratchFolder::Create(DriverScratchParent(layout_)));
    if (const Status fetched = packager_->Fetch(wanted, folder.path()); !fetched.ok())
      return Error(fetched).In("cannot download the driver").Fix("{}", HowToFindPackages(plan_));
    return KeepPackagesIn(folder.path());
  }

  // The installed packages that the change replaces or removes, and that have no intact blob.
  std::map<std::string, std::string> UnsavedPackages() const {
    std::map<std::string, std::string> unsaved;
    for (const DriverPackage& package : change_.from().packages()) {
      const DriverPackage* next = FindPackage(change_.to(), package.name());
      const bool stays = next != nullptr && IsSamePackage(*next, package);
      if (!stays && (package.sha256().empty() || !IsIntactBlob(layout_.Blob(package.sha256()))))
        unsaved[package.name()] = package.version();
    }
    return unsaved;
  }

  Status SaveOldDriver() {
    stored::DriverSet& from = *change_.mutable_from();
    if (!from.version().empty()) progress_(Format("saving driver {}, for an undo", from.version()));
    if (from.has_runfile()) {
      if (change_.to().has_runfile()) return OkStatus();
      ASSIGN_OR_RETURN(*from.mutable_runfile(), KeepRunfile(layout_));
    } else {
      for (DkmsBuild& build : FindDkmsBuilds(layout_, from.version())) {
        ASSIGN_OR_RETURN(*build.record.mutable_sha256(), KeepPaths(layout_, build.paths));
        *from.add_builds() = build.record;
      }
    }
    const auto unsaved = UnsavedPackages();
    if (unsaved.empty()) return OkStatus();
    ASSIGN_OR_RETURN(const ScratchFolder folder,
                     ScratchFolder::Create(DriverScratchParent(layout_)));
    RETURN_IF_ERROR(packager_->Save(unsaved, folder.path()));
    RETURN_IF_ERROR(KeepPackagesIn(folder.path()));
    const auto lacking = UnsavedPackages();
    if (lacking.empty()) return OkStatus();
    return Refused("the change could not be undone: no repository has the installed {} {} any more",
                   JoinSome(KeysOf(lacking)), lacking.begin()->second)
        .Id(FindingId::kDriverIrreversible)
        .Fix("Make a repository with those packages available to the node.");
  }

  // Fabric Manager's settings lie in /usr/share, where a package overwrites them.
  Status SaveEdits() {
    const Strings names = PackageNamesOf(change_.from());
    if (names.empty()) return OkStatus();
    Strings edited = packager_->EditedFiles(names);
    std::erase_if(edited, [](const std::string& path) {
      return !Exists(path) || path.starts_with("/usr/src/") ||
             (!path.ends_with(".cfg") && !path.ends_with(".conf"));
    });
    if (edited.empty()) return OkStatus();
    ASSIGN_OR_RETURN(*change_.mutable_edits_sha256(), KeepPaths(layout_, edited));
    return OkStatus();
  }

  NodePlan& plan_;
  const Layout& layout_;
  stored::DriverSwitch& change_;
  const ProgressCallback& progress_;
  const std::unique_ptr<const DriverPackager> packager_;
};

}  // namespace

Status StageDriver(NodePlan& plan, const ProgressCallback& progress) {
  if (!plan.state.driver.change || !plan.state.driver.change->installs()) return OkStatus();
  return DriverStager(plan, progress).Run();
}

void ForgetStagedDriver(const Layout& layout) {
  RemoveTree(StagedDriverFile(layout)).IgnoreError();
}

}  // namespace gpuform::agent
