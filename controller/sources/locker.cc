#include "controller/sources/locker.h"

#include <set>

#include "controller/sources/lock_file.h"

namespace gpuform::controller {
namespace {

// The archives that `entry` pins for an add-on, if they are a version that `name` allows.
ComponentOffer AddOnPinsOf(const lock::Toolkit& entry, const std::string& name) {
  ComponentOffer offer;
  for (const lock::Platform& platform : entry.platforms()) {
    for (const lock::Artifact& artifact : platform.artifacts()) {
      if (artifact.component() != FindComponent(name)->name) continue;
      if (!Version::Of(artifact.version()).StartsWith(VersionAskedOf(name))) return {};
      offer.artifacts[platform.name()] = artifact;
    }
  }
  return offer;
}

// What `old` pins for the add-on `name` of `request`. A build serves a whole CUDA major, so it is
// kept when the toolkit moves to another minor. Of several, the nearest request's is taken.
ComponentOffer KeptAddOn(const lock::File& old, const lock::Request& request,
                         const std::string& name) {
  const Version cuda = Version::Of(request.version());
  ComponentOffer kept;
  std::tuple<bool, bool, bool> best;
  for (const lock::Toolkit& entry : old.toolkits()) {
    const Version release = Version::Of(entry.release());
    if (entry.request().source() != request.source() || release[0] != cuda[0]) continue;
    const std::tuple nearness = {entry.request().SerializeAsString() == request.SerializeAsString(),
                                 release[1] == cuda[1],
                                 Contains(entry.request().components(), name)};
    ComponentOffer offer = AddOnPinsOf(entry, name);
    // NCCL's archives are built for each minor, and an earlier one's lack code for later GPUs.
    const auto names_minor = [](auto& one) { return StrContains(one.second.file(), "+cuda"); };
    if (release[1] < cuda[1] && Any(offer.artifacts, names_minor)) continue;
    if (offer.artifacts.empty() || (!kept.artifacts.empty() && nearness <= best)) continue;
    kept = std::move(offer);
    best = nearness;
  }
  return kept;
}

// Chooses the archives of one release that a request needs, with their dependencies.
class ComponentResolver {
 public:
  // With `only_add_ons`, CUDA's own components are left to the node's package manager.
  ComponentResolver(Source& source, const lock::File& old, const lock::Request& request,
                    const std::string& release, bool only_add_ons)
      : source_(source),
        old_(old),
        request_(request),
        release_(release),
        major_(Version::Of(release)[0]),
        only_add_ons_(only_add_ons) {}

  // If a required component is missing on `platform`, the result has `unavailable` set.
  StatusOr<lock::Platform> Resolve(std::string_view platform) {
    lock::Platform result;
    result.set_name(std::string(platform));
    Chosen chosen;
    for (const std::string& name : request_.components()) {
      ASSIGN_OR_RETURN(const std::string missing, AddWithDependencies(name, result.name(), chosen));
      if (missing.empty()) continue;
      result.set_unavailable(missing);
      return result;
    }
    for (const std::string& name : request_.optional()) {
      Chosen with_optional = chosen;
      ASSIGN_OR_RETURN(const std::string missing,
                       AddWithDependencies(name, result.name(), with_optional));
      if (missing.empty()) chosen = std::move(with_optional);
    }
    for (const auto& [name, artifact] : chosen) *result.add_artifacts() = artifact;
    return result;
  }

 private:
  using Chosen = std::map<std::string, lock::Artifact>;

  StatusOr<ComponentOffer> FindOffer(const std::string& name, const Component& component) {
    if (!component.is_add_on) return source_.Find(release_, component);
    ComponentOffer kept = KeptAddOn(old_, request_, name);
    if (!kept.artifacts.empty()) return kept;
    return source_.FindAddOn(component, VersionAskedOf(name), Version::Of(release_));
  }

  // Adds a component to `chosen`. Returns a sentence on what the source lacks, or "" on success.
  StatusOr<std::string> AddWithDependencies(const std::string& name, const std::string& platform,
                                            Chosen& chosen) {
    const Component* component = &ContainingComponent(*FindComponent(name), major_);
    if (only_add_ons_ && !component->is_add_on) return "";
    if (!offers_.contains(component)) {
      ASSIGN_OR_RETURN(offers_[component], FindOffer(name, *component));
    }
    const ComponentOffer& offer = offers_[component];
    if (offer.lacks_compiler && name == "nvcc") {
      return Invalid("NVIDIA's wheels of CUDA {} have no nvcc", release_)
          .Fix("Use `source: nvidia` for this toolkit, or list its `components` without nvcc.");
    }
    if (!offer.artifacts.contains(platform)) {
      return Format("CUDA {} from {} has no {} for {}", release_, request_.source(), name,
                    platform);
    }
    // Before CUDA 13 the nvcc wheel has no compiler, and is only useful for its crt/ headers.
    const std::string recorded = offer.lacks_compiler ? "crt" : component->name;
    if (!chosen.emplace(recorded, offer.artifacts.at(platform)).second) return "";
    chosen[recorded].set_component(recorded);
    if (offer.lacks_compiler) return "";
    for (const Strings* needs : {&component->needs, &offer.needs}) {
      for (const std::string& needed : *needs) {
        ASSIGN_OR_RETURN(const std::string missing, AddWithDependencies(needed, platform, chosen));
        // nvJitLink came with CUDA 12.
        if (!missing.empty() && (major_ >= 12 || needed != "nvjitlink")) {
          return Format("{}, which {} needs", missing, name);
        }
      }
    }
    return "";
  }

  Source& source_;
  const lock::File& old_;
  const lock::Request& request_;
  const std::string& release_;
  const uint32_t major_;
  const bool only_add_ons_;
  std::map<const Component*, ComponentOffer> offers_;
};

// Replaces newly resolved archives with those that `old` pinned for the same components of CUDA.
void KeepPins(const lock::Toolkit& old, lock::Platform& platform) {
  for (const lock::Platform& old_entry : old.platforms()) {
    if (old_entry.name() != platform.name()) continue;
    for (const lock::Artifact& pinned : old_entry.artifacts()) {
      for (lock::Artifact& artifact : *platform.mutable_artifacts()) {
        if (artifact.component() == pinned.component() && !IsAddOn(pinned.component()))
          artifact = pinned;
      }
    }
  }
}

StatusOr<lock::Toolkit> ResolveRelease(const lock::File& old, const lock::Request& request,
                                       const std::string& release, Source& source,
                                       bool only_add_ons = false) {
  lock::Toolkit entry;
  *entry.mutable_request() = request;
  entry.set_release(release);
  ComponentResolver resolver(source, old, request, release, only_add_ons);
  bool available_somewhere = false;
  for (const std::string_view name : kPlatforms) {
    ASSIGN_OR_RETURN(*entry.add_platforms(), resolver.Resolve(name));
    available_somewhere |= entry.platforms().rbegin()->unavailable().empty();
  }
  if (available_somewhere) return entry;
  return Invalid("{}", entry.platforms(0).unavailable())
      .Fix("Take it out of the playbook, or use another release or source.");
}

StatusOr<lock::Toolkit> LockToolkit(const lock::File& old, const lock::Request& request,
                                    Source& source) {
  // NVIDIA's packages of cuDNN and NCCL install outside any toolkit, and one CUDA major's replace
  // another's. So those two come from archives even with apt.
  if (request.source() == "apt")
    return ResolveRelease(old, request, request.version(), source, /*only_add_ons=*/true);
  const Version wanted = Version::Of(request.version());
  // Keep a release that the old lock has. Of several, prefer the one pinned for the same version.
  const lock::Toolkit* pinned = nullptr;
  for (const lock::Toolkit& old_entry : old.toolkits()) {
    if (old_entry.found().empty() && old_entry.request().source() == request.source() &&
        Version::Of(old_entry.release()).StartsWith(wanted) &&
        (pinned == nullptr || old_entry.request().version() == request.version())) {
      pinned = &old_entry;
    }
  }
  ASSIGN_OR_RETURN(const std::string release,
                   pinned != nullptr ? pinned->release() : source.FindRelease(wanted));
  ASSIGN_OR_RETURN(lock::Toolkit entry, ResolveRelease(old, request, release, source));
  for (lock::Platform& platform : *entry.mutable_platforms()) {
    if (pinned != nullptr) KeepPins(*pinned, platform);
  }
  return entry;
}

// Finds the X.Y.Z that a host has: the one that it states, else the newest update whose components
// have the host's versions.
StatusOr<std::string> IdentifyRelease(const v1::FoundRelease& found, Source& source) {
  if (!found.release().empty()) return source.FindRelease(Version::Of(found.release()));
  ASSIGN_OR_RETURN(const std::string newest, source.FindRelease(Version::Of(found.version())));
  for (int update = static_cast<int>(Version::Of(newest)[2]); update >= 0; --update) {
    const auto release = source.FindRelease(Version::Of(Format("{}.{}", found.version(), update)));
    if (absl::IsInvalidArgument(release.status())) continue;
    RETURN_IF_ERROR(release.status());
    bool same = true;
    for (const auto& [name, version] : found.components()) {
      const Component* component = FindComponent(name);
      if (component == nullptr) continue;
      ASSIGN_OR_RETURN(const ComponentOffer offer, source.Find(*release, *component));
      same &= offer.artifacts.empty() || offer.artifacts.begin()->second.version() == version;
    }
    if (same) return *release;
  }
  return Invalid("no update there has those versions");
}

}  // namespace

const lock::Toolkit* FindLockEntry(const lock::File& lock, const lock::Request& request,
                                   const std::string& found) {
  const std::string wanted = request.SerializeAsString();
  for (const lock::Toolkit& toolkit : lock.toolkits()) {
    if (toolkit.found() == found && toolkit.request().SerializeAsString() == wanted)
      return &toolkit;
  }
  return nullptr;
}

bool LockCoversToolkits(const lock::File& lock, const std::vector<StackSpec>& stacks) {
  for (const StackSpec& stack : stacks) {
    for (const ToolkitSpec& toolkit : stack.toolkits) {
      if (toolkit.HasArchives() && FindLockEntry(lock, toolkit.request) == nullptr) return false;
    }
  }
  return lock.lock_version() != 0;
}

StatusOr<lock::File> UpdateLock(const lock::File& old, const std::vector<StackSpec>& stacks,
                                Sources& sources, bool keep_unused) {
  std::set<std::string> asked;
  for (const StackSpec& stack : stacks) {
    for (const ToolkitSpec& toolkit : stack.toolkits)
      asked.insert(toolkit.request.SerializeAsString());
  }
  lock::File lock;
  lock.set_lock_version(kLockVersion);
  for (const lock::Toolkit& old_entry : old.toolkits()) {
    if (keep_unused || asked.contains(old_entry.request().SerializeAsString()))
      *lock.add_toolkits() = old_entry;
  }
  for (const StackSpec& stack : stacks) {
    for (const ToolkitSpec& toolkit : stack.toolkits) {
      if (!toolkit.HasArchives() || FindLockEntry(lock, toolkit.request) != nullptr) continue;
      auto entry =
          LockToolkit(old, toolkit.request, sources.Get(toolkit.request.source(), toolkit.mirror));
      if (!entry.ok()) return Error(entry.status()).In(toolkit.where);
      *lock.add_toolkits() = *std::move(entry);
    }
  }
  return lock;
}

std::string InstalledReleaseKey(const v1::FoundRelease& found) {
  if (!found.release().empty()) return found.release();
  std::set<std::string> versions;
  for (const auto& [name, version] : found.components()) versions.insert(name + " " + version);
  return found.version() + (versions.empty() ? "" : " with " + Join(versions));
}

StatusOr<lock::Toolkit> LockInstalledRelease(const lock::Request& request,
                                             const v1::FoundRelease& found, Source& source,
                                             const lock::File& lock) {
  ASSIGN_OR_RETURN(const std::string release, IdentifyRelease(found, source));
  ASSIGN_OR_RETURN(lock::Toolkit entry, ResolveRelease(lock, request, release, source));
  entry.set_found(InstalledReleaseKey(found));
  return entry;
}

}  // namespace gpuform::controller
