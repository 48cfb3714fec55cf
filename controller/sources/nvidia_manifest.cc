#include "controller/sources/nvidia_manifest.h"

#include "common/json_limits.h"
#include "common/protocol.h"
#include "common/sha256.h"
#include "common/url.h"

namespace gpuform::controller {
namespace {

using nlohmann::json;

const json& Member(const json& object, const std::string& key) {
  static const json kNothing;
  return object.is_object() && object.contains(key) ? object[key] : kNothing;
}

std::string TextOf(const json& value) {
  if (value.is_number_unsigned()) return value.dump();
  return value.is_string() ? value.get<std::string>() : "";
}

// A component's archive for one platform and CUDA major. JSON's null if it has none.
const json& ArchiveOf(const json& entry, const std::string& platform, uint32_t cuda_major) {
  const json& own = Member(entry, platform);
  const json& archive = own.is_null() ? Member(entry, "linux-all") : own;
  if (archive.contains("relative_path")) return archive;
  // Without a path it is a map of builds, one for each CUDA major, or for a minor of it.
  const std::string variant = Format("cuda{}", cuda_major);
  if (!archive.is_object() || archive.contains(variant)) return Member(archive, variant);
  for (const auto& build : archive.items()) {
    if (build.key().starts_with(variant + ".")) return build.value();
  }
  return Member(archive, variant);
}

}  // namespace

StatusOr<ComponentOffer> Manifests::Find(const std::string& folder, const std::string& label,
                                         const Component& component, uint32_t cuda_major) {
  ASSIGN_OR_RETURN(const json* manifest, Load(folder, label));
  ComponentOffer offer;
  for (const std::string& key : component.manifest_keys) {
    const json& entry = Member(*manifest, key);
    for (const std::string_view platform : kPlatforms) {
      const json& archive = ArchiveOf(entry, std::string(platform), cuda_major);
      if (archive.is_null()) continue;
      lock::Artifact& artifact = offer.artifacts[std::string(platform)];
      artifact.set_version(Printable(TextOf(Member(entry, "version"))));
      artifact.set_file(TextOf(Member(archive, "relative_path")));
      artifact.set_sha256(Lower(TextOf(Member(archive, "sha256"))));
      artifact.set_size(ParseNumber(TextOf(Member(archive, "size"))).value_or(0));
      if (!IsSha256(artifact.sha256()) || !IsSafeRelativePath(artifact.file())) {
        return Corrupt("the manifest of {} {} has no valid path and SHA-256 for {}",
                       component.is_add_on ? component.name : "CUDA", label, key)
            .Fix("Copy redistrib_{}.json to the mirror again.", label);
      }
    }
  }
  return offer;
}

StatusOr<const json*> Manifests::Load(const std::string& folder, const std::string& label) {
  const std::lock_guard lock(mutex_);
  const std::string url = UrlBelow(folder, Format("redistrib_{}.json", label));
  if (!manifests_.contains(url)) {
    ASSIGN_OR_RETURN(const Page page, GetPage({url}));
    const Status within_limits = CheckJsonLimits(page.body);
    json manifest = within_limits.ok() ? json::parse(page.body, nullptr, false) : json();
    if (!manifest.is_object()) {
      return Corrupt("{} is not a manifest: {}", RedactUrl(url),
                     within_limits.ok() ? "it is not a JSON object" : MessageOf(within_limits))
          .Fix("Check the mirror, and that no proxy answers in its place.");
    }
    manifests_[url] = std::move(manifest);
  }
  return &manifests_[url];
}

}  // namespace gpuform::controller
