#include "controller/bundle/manifest.h"

#include <climits>
#include <nlohmann/json.hpp>
#include <set>

#include "common/folder.h"
#include "common/json_limits.h"
#include "common/sha256.h"

namespace gpuform::controller {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BundleEntry, name, sha256, size, mode, link)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, playbook, platforms, files, artifacts, notes)

uint64_t Manifest::Bytes() const {
  uint64_t bytes = 0;
  for (const auto* list : {&files, &artifacts}) {
    for (const BundleEntry& entry : *list) bytes += entry.size;
  }
  return bytes;
}

std::string EncodeManifest(const Manifest& manifest) {
  nlohmann::json json = manifest;
  json["bundle_version"] = kBundleVersion;
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

uint64_t VersionOfManifest(const std::string& text) {
  if (!CheckJsonLimits(text).ok()) return 0;
  const auto json = nlohmann::json::parse(text, nullptr, false);
  const auto version = json.find("bundle_version");
  return version != json.end() && version->is_number_unsigned() ? version->get<uint64_t>() : 0;
}

StatusOr<Manifest> DecodeManifest(const std::string& text) {
  if (const Status within_limits = CheckJsonLimits(text); !within_limits.ok())
    return Error(within_limits).In("its manifest is malformed");
  Manifest manifest;
  try {
    nlohmann::json::parse(text).get_to(manifest);
  } catch (const nlohmann::json::exception&) {
    return Corrupt("its manifest is malformed");
  }
  std::set<std::string> names;
  for (const BundleEntry& file : manifest.files) {
    if (file.name.size() >= PATH_MAX) return Corrupt("a name in it is too long for a file");
    if (!IsSafeRelativePath(file.name)) return Corrupt("'{}' leads out of its folder", file.name);
    if (!names.insert(file.name).second || (file.link.empty() && !IsSha256(file.sha256)))
      return Corrupt("the entry of '{}' is malformed", file.name);
  }
  for (const std::string& name : names) {
    const auto next = names.lower_bound(name + "/");
    if (next != names.end() && IsWithin(*next, name))
      return Corrupt("'{}' is below the file '{}'", *next, name);
  }
  for (const BundleEntry& artifact : manifest.artifacts) {
    if (!IsSha256(artifact.sha256)) return Corrupt("the entry of '{}' is malformed", artifact.name);
  }
  if (!names.contains(manifest.playbook)) return Corrupt("it has no playbook");
  return manifest;
}

}  // namespace gpuform::controller
