// A bundle is a tar archive. Its first member is the manifest, as JSON, and its second is that
// member's SHA-256, the bundle's fingerprint. Then come the members that the manifest lists, in its
// order, so that it can be checked as it streams.
#pragma once

#include <string>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::controller {

inline constexpr uint32_t kBundleVersion = 1;
inline constexpr char kManifestMember[] = "gpuform-bundle.json";
inline constexpr char kFingerprintMember[] = "gpuform-bundle.sha256";

struct BundleEntry {
  // For one of `files`, a path below the folder that the bundle is loaded into. For an artifact, a
  // name to show.
  std::string name;
  std::string sha256;
  uint64_t size = 0;
  uint32_t mode = 0644;
  // Set for a symbolic link, which has no member and no hash.
  std::string link;
  // The file to copy while the bundle is written. Not stored in the manifest.
  std::string source;
};

struct Manifest {
  // The total size of the files and artifacts.
  uint64_t Bytes() const;

  // The name of one of `files`.
  std::string playbook;
  Strings platforms;
  // Members "files/NAME".
  std::vector<BundleEntry> files;
  // Members "artifacts/SHA256", for the download cache.
  std::vector<BundleEntry> artifacts;
  // Sentences on what hosts need that is not in the bundle.
  Strings notes;
};

std::string EncodeManifest(const Manifest& manifest);
// The manifest's `bundle_version`, or 0 if it has none.
uint64_t VersionOfManifest(const std::string& text);
// DataLoss unless every name and hash in it is safe to use in a path.
StatusOr<Manifest> DecodeManifest(const std::string& text);

}  // namespace gpuform::controller
