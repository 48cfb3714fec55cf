#include "controller/operations/lock.h"

#include "controller/sources/lock_file.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

// Gets everything that `stacks` need on `platform` into the download cache.
Status FetchAll(const std::vector<StackSpec>& stacks, const std::string& platform,
                ArtifactProvider& artifacts) {
  std::set<std::string> archives;
  std::set<std::string> wheels;
  for (const StackSpec& spec : stacks) {
    ASSIGN_OR_RETURN(const v1::Stack stack, artifacts.StackFor(spec, platform));
    for (const v1::Toolkit& toolkit : stack.toolkits()) {
      for (const v1::Artifact& artifact : toolkit.artifacts()) archives.insert(artifact.sha256());
    }
    for (const v1::Python& python : stack.python()) {
      if (python.as_found()) continue;
      wheels.insert(python.installer().sha256());
      for (const v1::Wheel& wheel : python.wheels()) wheels.insert(wheel.sha256());
    }
  }
  // Fetch and ReadContents keep their errors for PathOf and ContentsOf to give.
  artifacts.Fetch(wheels);
  for (const std::string& sha256 : wheels) RETURN_IF_ERROR(artifacts.PathOf(sha256).status());
  artifacts.Fetch(archives);
  artifacts.ReadContents(archives);
  for (const std::string& sha256 : archives) {
    RETURN_IF_ERROR(artifacts.PathOf(sha256).status());
    RETURN_IF_ERROR(artifacts.ContentsOf(sha256).status());
  }
  return OkStatus();
}

}  // namespace

StatusOr<LockedPlaybook> LockPlaybook(const Options& options, const Cache& cache,
                                      const std::function<Status(const LockedPlaybook&)>& review) {
  LockedPlaybook locked;
  ASSIGN_OR_RETURN(locked.loaded, LoadPlaybook(options, InventoryUse::kOptional));
  if (!options.fetch.empty()) locked.needed = {options.fetch};
  Sources sources(cache);
  ASSIGN_OR_RETURN(const lock::File old, ReadLock(locked.loaded.playbook.LockPath()));
  ASSIGN_OR_RETURN(locked.lock, UpdatedLock(locked.loaded, old, options, locked.needed, sources));
  RETURN_IF_ERROR(review(locked));
  if (!options.fetch.empty()) {
    ArtifactProvider artifacts(locked.lock, options.locked, sources, cache);
    RETURN_IF_ERROR(FetchAll(locked.loaded.stacks, options.fetch, artifacts));
  }
  ASSIGN_OR_RETURN(locked.written, SaveLock(locked.loaded, old, locked.lock));
  return locked;
}

StatusOr<HostStack> ResolveStack(const Options& options, const Cache& cache) {
  ASSIGN_OR_RETURN(const LoadedPlaybook loaded, LoadPlaybook(options, InventoryUse::kRequired));
  if (loaded.refused.contains(options.explain)) return loaded.refused.at(options.explain);
  const auto host = std::ranges::find(loaded.hosts, options.explain, &Host::name);
  if (host == loaded.hosts.end()) {
    Strings names;
    for (const Host& other : loaded.hosts) names.push_back(other.name);
    return Invalid("'{}' is not one of this playbook's hosts", options.explain)
        .Fix("{}", SpellingHint(options.explain, names));
  }
  Sources sources(cache);
  ASSIGN_OR_RETURN(const lock::File old, ReadLock(loaded.playbook.LockPath()));
  ASSIGN_OR_RETURN(const lock::File lock, UpdatedLock(loaded, old, options, {}, sources));
  ArtifactProvider artifacts(lock, true, sources, cache);
  const StackSpec& spec = loaded.stacks[host - loaded.hosts.begin()];
  // The node is not asked for its platform, so take the first for which the lock has artifacts.
  auto stack = artifacts.StackFor(spec, std::string(kPlatforms[0]));
  if (IdOf(stack.status()) == FindingId::kArtifactMissing) {
    stack = artifacts.StackFor(spec, std::string(kPlatforms[1]));
  }
  RETURN_IF_ERROR(stack.status());
  return HostStack{*host, loaded.playbook.name(), *std::move(stack)};
}

StatusOr<WrittenBundle> BundlePlaybook(const Options& options, const Cache& cache,
                                       Progress& progress) {
  const BundleOptions& given = options.bundle;
  ASSIGN_OR_RETURN(const LoadedPlaybook loaded, LoadPlaybook(options, InventoryUse::kOptional));
  WrittenBundle bundle;
  bundle.path = given.output.empty() ? loaded.playbook.name() + ".bundle" : given.output;
  RETURN_IF_ERROR(CheckBundlePath(bundle.path));
  Platforms platforms(given.platforms.begin(), given.platforms.end());
  if (platforms.empty()) platforms = {ControllerPlatform()};

  Sources sources(cache);
  const std::string lock_path = loaded.playbook.LockPath();
  ASSIGN_OR_RETURN(const lock::File old, ReadLock(lock_path));
  ASSIGN_OR_RETURN(const lock::File lock, UpdatedLock(loaded, old, options, platforms, sources));
  ASSIGN_OR_RETURN(const bool written, SaveLock(loaded, old, lock));
  if (written) progress.PrintLine("wrote " + lock_path);
  ArtifactProvider artifacts(lock, true, sources, cache);
  ASSIGN_OR_RETURN(bundle.manifest, GatherBundle(options.playbook, lock_path, loaded.stacks,
                                                 platforms, artifacts, sources));
  ASSIGN_OR_RETURN(bundle.fingerprint, WriteBundle(bundle.manifest, bundle.path, progress));
  return bundle;
}

}  // namespace gpuform::controller
