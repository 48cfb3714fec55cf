// NVIDIA's redistributable archives, each release described by a redistrib_X.Y.Z.json.
#include "common/folder.h"
#include "common/url.h"
#include "controller/sources/nvidia_add_ons.h"

namespace gpuform::controller {
namespace {

constexpr char kNvidia[] = "https://developer.download.nvidia.com/compute/cuda/redist";
// A server need not list its folder, so each update's manifest is tried by name, from this down.
constexpr int kHighestUpdate = 9;

class NvidiaRedistributables final : public Source {
 public:
  NvidiaRedistributables(const std::string& mirror, const Cache& cache)
      : base_(CudaFolderOf(mirror)), cache_(cache) {}

  StatusOr<std::string> FindRelease(const Version& version) override {
    Status denied;
    for (int update = version.size() > 2 ? 0 : kHighestUpdate; update >= 0; --update) {
      const std::string release =
          version.size() > 2 ? version.Text(3) : Format("{}.{}", version.Text(2), update);
      const Status found = manifests_.Fetch(base_, release);
      if (found.ok()) return release;
      if (absl::IsPermissionDenied(found)) denied = found;
      if (!IsNotOnServer(found)) return found;
    }
    RETURN_IF_ERROR(denied);
    Strings releases;
    for (const std::string& name : ListFolder(LocalPath(base_)).value_or(Strings())) {
      if (GlobMatches("redistrib_?*.json", name))
        releases.push_back(name.substr(10, name.size() - 15));
    }
    return Invalid("there is no CUDA {} at {}: it has no redistrib_{}{}.json",
                   version.Text(version.size()), RedactUrl(base_), version.Text(version.size()),
                   version.size() > 2 ? "" : ".*")
        .Fix("{}", releases.empty() ? "Check the version, and the toolkit's `mirror`."
                                    : Format("It has {}.", Join(releases)));
  }

  StatusOr<ComponentOffer> Find(const std::string& release, const Component& component) override {
    return manifests_.Find(base_, release, component, Version::Of(release)[0]);
  }

  StatusOr<ComponentOffer> FindAddOn(const Component& add_on, const Version& wanted,
                                     const Version& cuda) override {
    return FindNvidiaAddOn(base_, add_on, wanted, cuda, manifests_, cache_);
  }

  StatusOr<Address> Locate(const lock::Artifact& artifact) override {
    if (IsAddOn(artifact.component()))
      return LocateInFolders(FoldersBesideCuda(base_, artifact.component()), artifact);
    return Address{UrlBelow(base_, artifact.file())};
  }

 private:
  std::string base_;
  const Cache& cache_;
  Manifests manifests_;
};

}  // namespace

std::string CudaFolderOf(const std::string& mirror) {
  std::string folder = mirror.empty() ? kNvidia : ToUrl(mirror);
  // Users often give the manifest's URL as the mirror, in place of its folder's.
  const std::string path = folder.substr(0, folder.find('?'));
  if (path.ends_with(".json")) folder.replace(0, path.size(), Parent(path));
  return UrlBelow(folder, "");
}

std::unique_ptr<Source> NvidiaSource(const std::string& mirror, const Cache& cache) {
  return std::make_unique<NvidiaRedistributables>(mirror, cache);
}

}  // namespace gpuform::controller
