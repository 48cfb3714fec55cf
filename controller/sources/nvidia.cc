// NVIDIA's redistributable archives, each release described by a redistrib_X.Y.Z.json.
#include <mutex>
#include <nlohmann/json.hpp>

#include "common/folder.h"
#include "common/json_limits.h"
#include "common/protocol.h"
#include "common/sha256.h"
#include "common/url.h"
#include "controller/sources/source.h"

namespace gpuform::controller {
namespace {

using nlohmann::json;

constexpr char kNvidia[] = "https://developer.download.nvidia.com/compute/cuda/redist";
// A server need not list its folder, so each update's manifest is tried by name, from this down.
constexpr int kHighestUpdate = 9;

const json& Member(const json& object, const std::string& key) {
  static const json kNothing;
  return object.is_object() && object.contains(key) ? object[key] : kNothing;
}

std::string TextOf(const json& value) {
  if (value.is_number_unsigned()) return value.dump();
  return value.is_string() ? value.get<std::string>() : "";
}

class NvidiaRedistributables final : public Source {
 public:
  explicit NvidiaRedistributables(const std::string& mirror)
      : base_(mirror.empty() ? kNvidia : ToUrl(mirror)) {
    // Users often give the manifest's URL as the mirror, in place of its folder's.
    const std::string path = base_.substr(0, base_.find('?'));
    if (path.ends_with(".json")) base_.replace(0, path.size(), Parent(path));
    base_ = UrlBelow(base_, "");
  }

  StatusOr<std::string> FindRelease(const Version& version) override {
    Status denied;
    for (int update = version.size() > 2 ? 0 : kHighestUpdate; update >= 0; --update) {
      const std::string release =
          version.size() > 2 ? version.Text(3) : Format("{}.{}", version.Text(2), update);
      const Status found = LoadManifest(release).status();
      if (found.ok()) return release;
      // Object stores answer 403 for a name that is not there.
      if (absl::IsPermissionDenied(found)) denied = found;
      if (!absl::IsNotFound(found) && !absl::IsPermissionDenied(found)) return found;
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
    ASSIGN_OR_RETURN(const json* manifest, LoadManifest(release));
    ComponentOffer offer;
    for (const std::string& key : component.manifest_keys) {
      const json& entry = Member(*manifest, key);
      for (const std::string_view platform : kPlatforms) {
        const json* archive = &Member(entry, std::string(platform));
        if (archive->is_null()) archive = &Member(entry, "linux-all");
        // Without a path it is a map of builds, one for each CUDA major.
        if (!archive->contains("relative_path")) {
          archive = &Member(*archive, "cuda" + Version::Of(release).Text(1));
        }
        if (archive->is_null()) continue;
        lock::Artifact& artifact = offer.artifacts[std::string(platform)];
        artifact.set_version(Printable(TextOf(Member(entry, "version"))));
        artifact.set_file(TextOf(Member(*archive, "relative_path")));
        artifact.set_sha256(Lower(TextOf(Member(*archive, "sha256"))));
        artifact.set_size(ParseNumber(TextOf(Member(*archive, "size"))).value_or(0));
        if (!IsSha256(artifact.sha256()) || !IsSafeRelativePath(artifact.file())) {
          return Corrupt("the manifest of CUDA {} has no valid path and SHA-256 for {}", release,
                         key)
              .Fix("Copy redistrib_{}.json to the mirror again.", release);
        }
      }
    }
    return offer;
  }

  StatusOr<Address> Locate(const lock::Artifact& artifact) override {
    return Address{UrlBelow(base_, artifact.file())};
  }

 private:
  StatusOr<const json*> LoadManifest(const std::string& release) {
    const std::lock_guard lock(mutex_);
    if (!manifests_.contains(release)) {
      const std::string url = UrlBelow(base_, Format("redistrib_{}.json", release));
      ASSIGN_OR_RETURN(const Page page, GetPage({url}));
      const Status within_limits = CheckJsonLimits(page.body);
      json manifest = within_limits.ok() ? json::parse(page.body, nullptr, false) : json();
      if (!manifest.is_object()) {
        return Corrupt("{} is not a manifest: {}", RedactUrl(url),
                       within_limits.ok() ? "it is not a JSON object" : MessageOf(within_limits))
            .Fix("Check the mirror, and that no proxy answers in its place.");
      }
      manifests_[release] = std::move(manifest);
    }
    return &manifests_[release];
  }

  std::string base_;
  std::mutex mutex_;
  std::map<std::string, json> manifests_;
};

}  // namespace

std::unique_ptr<Source> NvidiaSource(const std::string& mirror) {
  return std::make_unique<NvidiaRedistributables>(mirror);
}

}  // namespace gpuform::controller
