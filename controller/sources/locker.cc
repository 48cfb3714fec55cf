#include "controller/sources/locker.h"

#include <set>

#include "controller/sources/lock_file.h"

namespace gpuform::controller {
namespace {

// Gathers one release's components, with all that they need.
class Resolver {
 public:
  Resolver(Source& source, const lock::Request& request, const std::string& release)
      : source_(source), request_(request), release_(release), major_(Version::Of(release)[0]) {}

  StatusOr<lock::Platform> Resolve(std::string_view platform) {
    lock::Platform result;
    result.set_name(std::string(platform));
    Chosen chosen;
    for (const std::string& name : request_.components()) {
      ASSIGN_OR_RETURN(const std::string lack, Add(name, result.name(), chosen));
      if (lack.empty()) continue;
      result.set_unavailable(lack);
      return result;
    }
    for (const std::string& name : request_.optional()) {
      Chosen with = chosen;
      ASSIGN_OR_RETURN(const std::string lack, Add(name, result.name(), with));
      if (lack.empty()) chosen = std::move(with);
    }
    for (const auto& [name, artifact] : chosen) *result.add_artifacts() = artifact;
    return result;
  }

 private:
  using Chosen = std::map<std::string, lock::Artifact>;

  // Returns what is lacking, or "".
  StatusOr<std::string> Add(const std::string& name, const std::string& platform, Chosen& chosen) {
    const Component* component = &HolderOf(*FindComponent(name), major_);
    if (!offers_.contains(component)) {
      ASSIGN_OR_RETURN(offers_[component], source_.Find(release_, *component));
    }
    const Offer& offer = offers_[component];
    if (offer.lacks_compiler && name == "nvcc") {
      return Invalid("NVIDIA's wheels of CUDA {} have no nvcc", release_)
          .Fix("Use `source: nvidia` for this toolkit, or list its `components` without nvcc.");
    }
    if (!offer.artifacts.contains(platform)) {
      return Format("CUDA {} from {} has no {} for {}", release_, request_.source(), name,
                    platform);
    }
    // What is left of nvcc's wheel is mostly of use for its crt/ headers.
    const std::string recorded = offer.lacks_compiler ? "crt" : component->name;
    if (!chosen.emplace(recorded, offer.artifacts.at(platform)).second) return "";
    chosen[recorded].set_component(recorded);
    if (offer.lacks_compiler) return "";
    for (const Strings* needs : {&component->needs, &offer.needs}) {
      for (const std::string& needed : *needs) {
        ASSIGN_OR_RETURN(const std::string lack, Add(needed, platform, chosen));
        // nvJitLink came with CUDA 12.
        if (!lack.empty() && (major_ >= 12 || needed != "nvjitlink")) {
          return Format("{}, which {} needs", lack, name);
        }
      }
    }
    return "";
  }

  Source& source_;
  const lock::Request& request_;
  const std::string& release_;
  const uint32_t major_;
  std::map<const Component*, Offer> offers_;
};

void KeepPins(const lock::Toolkit& old, lock::Platform& platform) {
  for (const lock::Platform& was : old.platforms()) {
    if (was.name() != platform.name()) continue;
    for (const lock::Artifact& pinned : was.artifacts()) {
      for (lock::Artifact& artifact : *platform.mutable_artifacts()) {
        if (artifact.component() == pinned.component()) artifact = pinned;
      }
    }
  }
}

StatusOr<lock::Toolkit> Resolve(const lock::Request& request, const std::string& release,
                                Source& source) {
  lock::Toolkit answer;
  *answer.mutable_request() = request;
  answer.set_release(release);
  Resolver resolver(source, request, release);
  bool anywhere = false;
  for (const std::string_view name : kPlatforms) {
    ASSIGN_OR_RETURN(*answer.add_platforms(), resolver.Resolve(name));
    anywhere |= answer.platforms().rbegin()->unavailable().empty();
  }
  if (anywhere) return answer;
  return Invalid("{}", answer.platforms(0).unavailable())
      .Fix("Take it out of the playbook, or use another release or source.");
}

StatusOr<lock::Toolkit> Answer(const lock::File& old, const lock::Request& request,
                               Source& source) {
  const Version wanted = Version::Of(request.version());
  // The release of the same request is the better pin, where two would do.
  const lock::Toolkit* pinned = nullptr;
  for (const lock::Toolkit& was : old.toolkits()) {
    if (was.found().empty() && was.request().source() == request.source() &&
        Version::Of(was.release()).StartsWith(wanted) &&
        (pinned == nullptr || was.request().version() == request.version())) {
      pinned = &was;
    }
  }
  ASSIGN_OR_RETURN(const std::string release,
                   pinned != nullptr ? pinned->release() : source.FindRelease(wanted));
  ASSIGN_OR_RETURN(lock::Toolkit answer, Resolve(request, release, source));
  for (lock::Platform& platform : *answer.mutable_platforms()) {
    if (pinned != nullptr) KeepPins(*pinned, platform);
  }
  return answer;
}

// The newest update whose components have the versions that the host's have.
StatusOr<std::string> Identify(const v1::FoundRelease& found, Source& source) {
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
      ASSIGN_OR_RETURN(const Offer offer, source.Find(*release, *component));
      same &= offer.artifacts.empty() || offer.artifacts.begin()->second.version() == version;
    }
    if (same) return *release;
  }
  return Invalid("no update there has those versions");
}

}  // namespace

const lock::Toolkit* FindAnswer(const lock::File& lock, const lock::Request& request,
                                const std::string& found) {
  const std::string wanted = request.SerializeAsString();
  for (const lock::Toolkit& toolkit : lock.toolkits()) {
    if (toolkit.found() == found && toolkit.request().SerializeAsString() == wanted)
      return &toolkit;
  }
  return nullptr;
}

bool LockAnswers(const lock::File& lock, const std::vector<StackSpec>& stacks) {
  for (const StackSpec& stack : stacks) {
    for (const ToolkitSpec& toolkit : stack.toolkits) {
      if (toolkit.HasArchives() && FindAnswer(lock, toolkit.request) == nullptr) return false;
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
  for (const lock::Toolkit& was : old.toolkits()) {
    if (keep_unused || asked.contains(was.request().SerializeAsString()))
      *lock.add_toolkits() = was;
  }
  for (const StackSpec& stack : stacks) {
    for (const ToolkitSpec& toolkit : stack.toolkits) {
      if (!toolkit.HasArchives() || FindAnswer(lock, toolkit.request) != nullptr) continue;
      auto answer =
          Answer(old, toolkit.request, sources.Get(toolkit.request.source(), toolkit.mirror));
      if (!answer.ok()) return Error(answer.status()).In(toolkit.where);
      *lock.add_toolkits() = *std::move(answer);
    }
  }
  return lock;
}

std::string FoundKey(const v1::FoundRelease& found) {
  if (!found.release().empty()) return found.release();
  std::set<std::string> versions;
  for (const auto& [name, version] : found.components()) versions.insert(name + " " + version);
  return found.version() + (versions.empty() ? "" : " with " + Join(versions));
}

StatusOr<lock::Toolkit> AnswerForHost(const lock::Request& request, const v1::FoundRelease& found,
                                      Source& source) {
  ASSIGN_OR_RETURN(const std::string release, Identify(found, source));
  ASSIGN_OR_RETURN(lock::Toolkit answer, Resolve(request, release, source));
  answer.set_found(FoundKey(found));
  return answer;
}

}  // namespace gpuform::controller
