// Carries a playbook, and all that its lock needs, to a controller that has no network.
#pragma once

#include "controller/bundle/manifest.h"
#include "controller/sources/artifact_provider.h"

namespace gpuform::controller {

// Fetches what `stacks` need on `platforms`, and lists it with the controller's files that the
// playbook names. The lock must be on disk at `lock_path`, and be the one that `provider` has.
StatusOr<Manifest> GatherBundle(const std::string& playbook, const std::string& lock_path,
                                const std::vector<StackSpec>& stacks, const Platforms& platforms,
                                ArtifactProvider& provider, Sources& sources);

// Fails unless there is nothing at `path`, or an earlier bundle.
Status CheckBundlePath(const std::string& path);
// Writes the bundle, and returns its fingerprint. The same contents give the same bytes. A failure
// leaves `path` as it was.
StatusOr<std::string> WriteBundle(const Manifest& manifest, const std::string& path,
                                  Progress& progress);

struct LoadedBundle {
  Manifest manifest;
  std::string fingerprint;
};
// Puts the artifacts into `cache` and the files below `folder`, and replaces no file there. No file
// appears before the whole bundle has been checked. After a failure the cache may have gained
// artifacts, each of which matches its hash.
StatusOr<LoadedBundle> LoadBundle(const std::string& path, const std::string& folder,
                                  const Cache& cache);

}  // namespace gpuform::controller
