#include "controller/sources/nvidia_add_ons.h"

#include "common/percent_decode.h"
#include "common/protocol.h"
#include "common/url.h"

namespace gpuform::controller {
namespace {

// A server that lists no folder is asked for each patch release of an X.Y, from this down.
constexpr int kHighestPatch = 9;
// Each build and each version's folder may cost a request.
constexpr size_t kMaxBuilds = 1000;
// CUDA's own manifests may share a folder with the add-ons'. The first of them is for 11.0.
constexpr uint32_t kFirstCudaWithManifest = 11;

// Whether a release that is named `label` may have a version that starts with `wanted`.
bool MayHold(const Version& label, const Version& wanted) {
  const size_t shared = std::min(label.size(), wanted.size());
  return label.Text(shared) == wanted.Text(shared);
}

// One search for one add-on.
class AddOnSearch {
 public:
  AddOnSearch(const std::string& cuda_folder, const Component& add_on, const Version& cuda,
              Manifests& manifests, const Cache& cache)
      : folders_(FoldersBesideCuda(cuda_folder, add_on.name)),
        add_on_(add_on),
        cuda_(cuda),
        manifests_(manifests),
        cache_(cache) {}

  StatusOr<ComponentOffer> Find(const Version& wanted) {
    ASSIGN_OR_RETURN(std::vector<AddOnBuild> builds, ListBuilds(wanted));
    if (builds.empty() && !has_listing_) {
      ASSIGN_OR_RETURN(builds, TryManifestsByName(wanted));
    }
    std::ranges::stable_sort(builds, std::greater(), [&](auto& build) { return RankOf(build); });
    ComponentOffer offer;
    for (const AddOnBuild& build : builds) {
      if (offer.artifacts.size() == kPlatforms.size()) break;
      RETURN_IF_ERROR(build.label.empty() ? AddTarball(build, wanted, offer)
                                          : AddManifest(build, wanted, offer));
    }
    if (offer.artifacts.empty()) return Explain(wanted);
    return offer;
  }

 private:
  // The newest version comes first. Among its builds, one that is made with the toolkit's CUDA, or
  // else the next later one, has code for every GPU that the toolkit knows. Last, a manifest wins
  // since it has a hash.
  std::tuple<Version, bool, int64_t, bool> RankOf(const AddOnBuild& build) const {
    const int64_t ahead = int64_t{build.cuda[1]} - cuda_[1];
    return {build.version, ahead >= 0, -std::abs(ahead), !build.label.empty()};
  }

  // Adds the builds among `names`, which are in the folder `below` of `folder`.
  void AddBuilds(const std::set<std::string>& names, const std::string& folder,
                 const std::string& below, const Version& wanted, std::vector<AddOnBuild>& builds) {
    for (const std::string& name : names) {
      std::optional<AddOnBuild> build = ReadBuildName(name);
      if (!build) continue;
      // Only NCCL's names have a CUDA in them.
      const bool is_own = build->version[0] < kFirstCudaWithManifest &&
                          (add_on_.name == "nccl") == (build->cuda.size() > 0);
      if (!is_own || (!below.empty() && !build->label.empty())) continue;
      has_listing_ = true;
      const bool is_for_cuda = build->cuda.size() == 0 || build->cuda[0] == cuda_[0];
      if (!is_for_cuda || !MayHold(build->version, wanted)) continue;
      build->folder = folder;
      build->file = below + name;
      builds.push_back(*build);
    }
  }

  // The builds that may be `wanted`.
  StatusOr<std::vector<AddOnBuild>> ListBuilds(const Version& wanted) {
    std::vector<AddOnBuild> builds;
    size_t listings = 0;
    for (const std::string& folder : folders_) {
      ASSIGN_OR_RETURN(const std::set<std::string> names, ListRemoteFolder(folder));
      AddBuilds(names, folder, "", wanted, builds);
      for (const std::string& name : names) {
        const Version release = Version::Of(name.substr(1));
        const bool has_tarballs = add_on_.name == "nccl" && name[0] == 'v' && release.size() > 1;
        if (!has_tarballs || !MayHold(release, wanted) || ++listings > kMaxBuilds) continue;
        ASSIGN_OR_RETURN(const auto inside, ListRemoteFolder(UrlBelow(folder, name + "/")));
        AddBuilds(inside, folder, name + "/", wanted, builds);
      }
      if (std::max(builds.size(), listings) > kMaxBuilds)
        return Corrupt("{} lists over {} builds of {}", RedactUrl(folder), kMaxBuilds,
                       add_on_.name);
    }
    return builds;
  }

  StatusOr<std::vector<AddOnBuild>> TryManifestsByName(const Version& wanted) {
    Strings labels;
    if (wanted.size() > 2) labels.push_back(wanted.Text(3));
    for (int patch = kHighestPatch; wanted.size() == 2 && patch >= 0; --patch)
      labels.push_back(Format("{}.{}", wanted.Text(2), patch));
    std::vector<AddOnBuild> builds;
    for (const std::string& folder : folders_) {
      for (const std::string& label : labels) {
        const Status fetched = manifests_.Fetch(folder, label);
        if (IsNotOnServer(fetched)) continue;
        RETURN_IF_ERROR(fetched);
        builds.push_back({.version = Version::Of(label), .label = label, .folder = folder});
      }
    }
    return builds;
  }

  // Each of these two adds the build's archives for the platforms that `offer` still lacks.
  Status AddManifest(const AddOnBuild& build, const Version& wanted, ComponentOffer& offer) {
    ASSIGN_OR_RETURN(ComponentOffer found,
                     manifests_.Find(build.folder, build.label, add_on_, cuda_[0]));
    for (auto& [platform, artifact] : found.artifacts) {
      if (!Version::Parse(artifact.version()))
        artifact.set_version(build.version.Text(build.version.size()));
      if (Version::Of(artifact.version()).StartsWith(wanted))
        offer.artifacts.emplace(platform, artifact);
    }
    return OkStatus();
  }

  Status AddTarball(const AddOnBuild& build, const Version& wanted, ComponentOffer& offer) {
    if (offer.artifacts.contains(build.platform) || !build.version.StartsWith(wanted))
      return OkStatus();
    lock::Artifact& artifact = offer.artifacts[build.platform];
    artifact.set_version(build.version.Text(build.version.size()));
    artifact.set_file(build.file);
    ASSIGN_OR_RETURN(
        *artifact.mutable_sha256(),
        cache_.FetchUnpinned({UrlBelow(build.folder, build.file)}, BaseName(build.file)));
    artifact.set_size(FileSize(cache_.Path(artifact.sha256())).value_or(0));
    return OkStatus();
  }

  // The error for a version that was not found.
  Status Explain(const Version& wanted) {
    ASSIGN_OR_RETURN(const std::vector<AddOnBuild> builds, ListBuilds(Version()));
    std::set<Version> offered;
    for (const AddOnBuild& build : builds) {
      if (build.cuda.size() > 0) {
        offered.insert(build.version);
        continue;
      }
      const auto found = manifests_.Find(build.folder, build.label, add_on_, cuda_[0]);
      if (found.ok() && !found->artifacts.empty())
        offered.insert(Version::Of(found->artifacts.begin()->second.version()));
    }
    Error error = NoSuchAddOn(RedactUrl(folders_.front()), add_on_, wanted, cuda_, offered);
    if (has_listing_) return error;
    if (add_on_.name == "nccl") {
      return std::move(error).Fix(
          "Put NVIDIA's nccl_*.txz there, or its manifests with their archives. A server must "
          "list the folder, for which an index.html will do.");
    }
    return std::move(error).Fix(
        "Put its redistrib_X.Y.Z.json there, with the archives. If the server does not list the "
        "folder, give the version, as in {}==X.Y.",
        add_on_.name);
  }

  const Strings folders_;
  const Component& add_on_;
  const Version& cuda_;
  Manifests& manifests_;
  const Cache& cache_;
  // Whether a folder has listed any build of the add-on.
  bool has_listing_ = false;
};

}  // namespace

Strings FoldersBesideCuda(const std::string& cuda_folder, const std::string& name) {
  const size_t query = std::min(cuda_folder.find('?'), cuda_folder.size());
  const std::string path = cuda_folder.substr(0, query);
  Strings folders = {cuda_folder};
  const auto add_beside = [&](std::string_view ending, const std::string& other) {
    if (!path.ends_with(ending)) return;
    folders.insert(folders.begin(), Format("{}/{}/{}", path.substr(0, path.size() - ending.size()),
                                           other, cuda_folder.substr(query)));
  };
  if (name == "nccl") add_beside("/cuda/redist/", "redist/nccl");
  add_beside("/cuda/redist/", name + "/redist");
  add_beside("/cuda/", name);
  return folders;
}

StatusOr<std::set<std::string>> ListRemoteFolder(const std::string& url) {
  if (const std::string path = LocalPath(url); !path.empty()) {
    const Strings names = ListFolder(path).value_or(Strings());
    return std::set<std::string>(names.begin(), names.end());
  }
  const auto page = GetPage({url});
  if (IsNotOnServer(page.status())) return std::set<std::string>();
  RETURN_IF_ERROR(page.status());
  return NamesInListing(page->body);
}

std::optional<AddOnBuild> ReadBuildName(const std::string& name) {
  if (!IsWord(name, "._+-")) return std::nullopt;
  AddOnBuild build;
  const Strings words = Split(name.substr(0, name.rfind('.')), "_+-");
  if (GlobMatches("redistrib_?*.json", name)) {
    build.label = name.substr(10, name.size() - 15);
  } else if (GlobMatches("nccl_*+cuda*_x86_64.txz", name)) {
    build.platform = "linux-x86_64";
  } else if (GlobMatches("nccl_*+cuda*_aarch64.txz", name)) {
    build.platform = "linux-sbsa";
  } else {
    return std::nullopt;
  }
  if (words.size() > 1) build.version = Version::Of(words[1]);
  for (const std::string& word : words) {
    if (word.starts_with("cuda")) build.cuda = Version::Of(word.substr(4));
  }
  const bool has_other_words = words.size() > 2 && build.cuda.size() == 0;
  return build.version.size() < 3 || has_other_words ? std::nullopt : std::optional(build);
}

std::set<std::string> NamesInListing(std::string_view page) {
  std::set<std::string> names;
  for (const std::string& word : Split(page, "\"'<>=/? \t\r\n")) {
    std::string name = PercentDecode(word);
    if (IsWord(name, "._+-")) names.insert(std::move(name));
  }
  return names;
}

StatusOr<ComponentOffer> FindNvidiaAddOn(const std::string& cuda_folder, const Component& add_on,
                                         const Version& wanted, const Version& cuda,
                                         Manifests& manifests, const Cache& cache) {
  return AddOnSearch(cuda_folder, add_on, cuda, manifests, cache).Find(wanted);
}

StatusOr<Address> LocateInFolders(const Strings& folders, const lock::Artifact& artifact) {
  for (size_t i = 0; folders.size() > 1 && i < folders.size(); ++i) {
    const Address address = {UrlBelow(folders[i], artifact.file())};
    const Status probed = ProbeFile(address).status();
    if (!IsNotOnServer(probed)) return address;
  }
  // The download reports that it is missing.
  return Address{UrlBelow(folders.front(), artifact.file())};
}

}  // namespace gpuform::controller
