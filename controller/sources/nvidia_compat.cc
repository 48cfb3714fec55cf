#include "controller/sources/nvidia_compat.h"

#include "common/compat_note.h"
#include "common/cuda_releases.h"
#include "common/protocol.h"
#include "common/url.h"
#include "controller/sources/driver_pins.h"
#include "controller/sources/nvidia_add_ons.h"

namespace gpuform::controller {
namespace {

// A server need not list its folder, so each update's manifest is tried by name, from this down.
constexpr int kHighestCudaUpdate = 9;
// The manifests of CUDA 12 have a cuda_compat that is only for Jetson, under CUDA's own version.
constexpr uint32_t kLowestCompatBranch = 100;

Strings CompatFolders(const std::string& mirror) {
  return FoldersBesideCuda(CudaFolderOf(mirror), "nvidia-driver");
}

// The version in cuda_compat-PLATFORM-VERSION_cudaX.Y-archive.tar.xz. Empty for another name.
std::string VersionInCompatName(const std::string& name, std::string_view platform) {
  const std::string start = Format("{}-{}-", kCompatComponent, platform);
  if (!name.starts_with(start) || !name.ends_with("-archive.tar.xz")) return "";
  return name.substr(start.size(), name.find_first_of("_-", start.size()) - start.size());
}

// One search for one request.
class CompatSearch {
 public:
  CompatSearch(const std::string& mirror, const Cache& cache)
      : folders_(CompatFolders(mirror)), cache_(cache) {}

  StatusOr<lock::Driver> Lock(const lock::DriverRequest& request) {
    const Version wanted = Version::Of(request.version());
    RETURN_IF_ERROR(AddListedArchives());
    RETURN_IF_ERROR(AddCudaManifests(wanted[0]));
    // A full version names the driver's manifest even where the server lists no folder.
    Strings labels = wanted.size() > 1 ? Strings{request.version()} : Strings();
    ASSIGN_OR_RETURN(const Strings listed, ListedDriverManifests(wanted));
    for (const std::string& label : listed) AddOnce(labels, label);
    for (const std::string& label : labels) {
      for (const std::string& folder : folders_)
        RETURN_IF_ERROR(AddManifest(folder, label, wanted[0]));
    }
    const auto newest = std::find_if(found_.rbegin(), found_.rend(), [&](const auto& entry) {
      return wanted.size() > 1 ? entry.first == wanted : entry.first.StartsWith(wanted);
    });
    if (newest == found_.rend()) return NoSuchVersion(request.version());
    return EntryOf(request, newest->second);
  }

 private:
  struct Archive {
    // Its hash is empty if no manifest lists it.
    lock::Artifact pin;
    std::string folder;
  };
  using ByPlatform = std::map<std::string, Archive>;

  // A manifest's entry wins over a bare archive, since it has a hash.
  void Add(const std::string& platform, const Archive& archive) {
    const Version version = Version::Of(archive.pin.version());
    if (version.size() < 2 || version[0] < kLowestCompatBranch) return;
    Archive& known = found_[version][platform];
    if (known.pin.sha256().empty()) known = archive;
  }

  Status AddListedArchives() {
    for (const std::string& folder : folders_) {
      for (const std::string_view platform : kPlatforms) {
        const std::string below = Format("{}/{}/", kCompatComponent, platform);
        ASSIGN_OR_RETURN(const auto names, ListRemoteFolder(UrlBelow(folder, below)));
        for (const std::string& name : names) {
          Archive archive = {.folder = folder};
          archive.pin.set_version(VersionInCompatName(name, platform));
          archive.pin.set_file(below + name);
          Add(std::string(platform), archive);
        }
      }
    }
    return OkStatus();
  }

  // A manifest that is not there adds nothing.
  Status AddManifest(const std::string& folder, const std::string& label, uint32_t branch) {
    const Component compat = {.name = kCompatComponent, .manifest_keys = {kCompatComponent}};
    const auto offer = manifests_.Find(folder, label, compat, NewestCudaOf(branch)[0]);
    if (IsNotOnServer(offer.status())) return OkStatus();
    RETURN_IF_ERROR(offer.status());
    for (const auto& [platform, pin] : offer->artifacts) Add(platform, {pin, folder});
    return OkStatus();
  }

  Status AddCudaManifests(uint32_t branch) {
    const Version cuda = NewestCudaOf(branch);
    if (DriverReleasedWith(cuda) != branch) return OkStatus();
    for (int update = kHighestCudaUpdate; update >= 0; --update)
      RETURN_IF_ERROR(AddManifest(folders_.back(), Format("{}.{}", cuda.Text(2), update), branch));
    return OkStatus();
  }

  StatusOr<Strings> ListedDriverManifests(const Version& wanted) const {
    Strings labels;
    for (const std::string& folder : folders_) {
      ASSIGN_OR_RETURN(const auto names, ListRemoteFolder(folder));
      for (const std::string& name : names) {
        if (!GlobMatches("redistrib_?*.json", name)) continue;
        const std::string label = name.substr(10, name.size() - 15);
        if (Version::Of(label).StartsWith(wanted)) labels.push_back(label);
      }
    }
    return labels;
  }

  StatusOr<lock::Driver> EntryOf(const lock::DriverRequest& request, const ByPlatform& archives) {
    lock::Driver entry;
    *entry.mutable_request() = request;
    for (const auto& [name, archive] : archives) {
      entry.set_version(archive.pin.version());
      lock::Platform& platform = *entry.add_platforms();
      platform.set_name(name);
      lock::Artifact& pin = *platform.add_artifacts() = archive.pin;
      pin.set_component(kCompatComponent);
      if (!pin.sha256().empty()) continue;
      ASSIGN_OR_RETURN(
          *pin.mutable_sha256(),
          cache_.FetchUnpinned({UrlBelow(archive.folder, pin.file())}, BaseName(pin.file())));
      pin.set_size(FileSize(cache_.Path(pin.sha256())).value_or(0));
    }
    return entry;
  }

  Error NoSuchVersion(const std::string& wanted) const {
    Strings versions;
    for (const auto& [version, archives] : found_)
      versions.push_back(archives.begin()->second.pin.version());
    return Invalid("{} has no forward-compatibility libraries of driver {}",
                   RedactUrl(folders_.back()), wanted)
        .Fix(
            "{}Those of a later branch run an earlier CUDA too. NVIDIA's manifests list them from "
            "590 on.",
            versions.empty() ? "" : Format("It has {}. ", Join(versions)));
  }

  // The last is the folder of CUDA's manifests.
  const Strings folders_;
  const Cache& cache_;
  Manifests manifests_;
  std::map<Version, ByPlatform> found_;
};

bool LacksCompatEntry(const lock::File& lock, const StackSpec& spec) {
  return spec.stack.driver().source() == v1::Driver::COMPAT &&
         FindDriverPin(lock, DriverRequestOf(spec.stack.driver())) == nullptr;
}

}  // namespace

bool LockCoversCompat(const lock::File& lock, const std::vector<StackSpec>& stacks) {
  return !Any(stacks, [&](const StackSpec& spec) { return LacksCompatEntry(lock, spec); });
}

Status LockCompat(const std::vector<StackSpec>& stacks, const Cache& cache, lock::File& lock) {
  for (const StackSpec& spec : stacks) {
    if (!LacksCompatEntry(lock, spec)) continue;
    auto entry = CompatSearch(spec.driver.mirror, cache).Lock(DriverRequestOf(spec.stack.driver()));
    if (!entry.ok()) return Error(entry.status()).In(spec.driver.where);
    *lock.add_drivers() = *std::move(entry);
  }
  return OkStatus();
}

StatusOr<Address> LocateCompat(const std::string& mirror, const lock::Artifact& artifact) {
  return LocateInFolders(CompatFolders(mirror), artifact);
}

}  // namespace gpuform::controller
