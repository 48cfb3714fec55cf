#include "controller/operations/lock.h"

#include "common/protocol.h"
#include "common/python_blobs.h"
#include "controller/sources/lock_file.h"
#include "controller/sources/python_request.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

// Gets everything that `stacks` need on `platform` into the download cache.
Status FetchAll(const std::vector<StackSpec>& stacks, const std::string& platform,
                ArtifactProvider& artifacts) {
  std::set<std::string> archives;
  std::set<std::string> wheels;
  for (const StackSpec& spec : stacks) {
    ASSIGN_OR_RETURN(const v1::Stack stack, artifacts.FullStackFor(spec, platform));
    for (const v1::Artifact& artifact : ArchivesOf(stack)) archives.insert(artifact.sha256());
    for (const v1::Python& python : stack.python()) {
      for (const PythonBlob& blob : BlobsOf(python)) wheels.insert(blob.sha256);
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

// No host is at hand to say whether it has an environment's Python, so this pins a standalone one
// where it can. Returns each version that it cannot pin, with a sentence that says why.
std::map<std::string, std::string> PinInterpreters(const std::vector<StackSpec>& stacks,
                                                   const Platforms& platforms,
                                                   ArtifactProvider& artifacts) {
  std::map<std::string, std::string> unpinned;
  for (const std::string& platform : platforms) {
    for (const StackSpec& spec : stacks) {
      v1::Stack stack = spec.stack;
      stack.set_platform(platform);
      if (!artifacts.StackFor(spec, platform).ok()) continue;
      for (const v1::Python& python : spec.stack.python()) {
        if (python.as_found() || !python.interpreter().empty()) continue;
        const Status pinned = artifacts.UseStandalonePython(spec, python.name(), false, stack);
        if (pinned.ok()) continue;
        unpinned.emplace(python.version(),
                         Format("No Python {} is pinned for hosts that lack their own: {}",
                                python.version(), MessageOf(pinned)));
      }
    }
  }
  return unpinned;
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
  ArtifactProvider artifacts(locked.lock, options.locked, sources, cache);
  // A lock that is up to date needs no network.
  const bool is_stale =
      locked.lock.SerializeAsString() != old.SerializeAsString() || options.upgrade;
  if (!options.locked && (is_stale || !options.fetch.empty())) {
    const Platforms platform = {options.fetch.empty() ? ControllerPlatform() : options.fetch};
    for (const auto& [version, why] : PinInterpreters(locked.loaded.stacks, platform, artifacts))
      locked.notes.push_back(why);
    locked.lock = artifacts.lock();
  }
  if (const std::string branch = UnpinnedBranch(locked.lock, locked.loaded.stacks);
      !branch.empty()) {
    locked.notes.push_back(Format(
        "The next apply pins driver {}, since only the hosts know what their repositories have.",
        branch));
  }
  RETURN_IF_ERROR(review(locked));
  if (!options.fetch.empty())
    RETURN_IF_ERROR(FetchAll(locked.loaded.stacks, options.fetch, artifacts));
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
  auto stack = artifacts.StackFor(spec, std::string(kPlatforms[0]), host->name);
  if (IdOf(stack.status()) == FindingId::kArtifactMissing) {
    stack = artifacts.StackFor(spec, std::string(kPlatforms[1]), host->name);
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
  ArtifactProvider pinning(lock, options.locked, sources, cache);
  const auto unpinned = PinInterpreters(loaded.stacks, platforms, pinning);
  ASSIGN_OR_RETURN(const bool written, SaveLock(loaded, old, pinning.lock()));
  if (written) progress.PrintLine("wrote " + lock_path);
  ArtifactProvider artifacts(pinning.lock(), true, sources, cache);
  ASSIGN_OR_RETURN(bundle.manifest, GatherBundle(options.playbook, lock_path, loaded.stacks,
                                                 platforms, artifacts, sources));
  for (const auto& [version, why] : unpinned) {
    // The reason differs from run to run, and the same lock must give the same bundle.
    progress.PrintLine(why);
    bundle.manifest.notes.push_back(
        Format("Python {} is not in the bundle. Hosts need their own.", version));
  }
  ASSIGN_OR_RETURN(bundle.fingerprint, WriteBundle(bundle.manifest, bundle.path, progress));
  return bundle;
}

}  // namespace gpuform::controller
