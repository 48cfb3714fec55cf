#include "controller/sources/locker.h"

#include <set>

#include "controller/sources/lock_file.h"

namespace gpuform {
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
    const Component* component = FindComponent(name);
    if (major_ < 13 && !component->inside_before_13.empty()) {
      component = FindComponent(component->inside_before_13);
    }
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

StatusOr<lock::Toolkit> Answer(const lock::File& old, const lock::Request& request,
                               Source& source) {
  const Version wanted = Version::Of(request.version());
  // The release of the same request is the better pin, where two would do.
  const lock::Toolkit* pinned = nullptr;
  for (const lock::Toolkit& was : old.toolkits()) {
    if (was.request().source() == request.source() &&
        Version::Of(was.release()).StartsWith(wanted) &&
        (pinned == nullptr || was.request().version() == request.version())) {
      pinned = &was;
    }
  }
  lock::Toolkit answer;
  *answer.mutable_request() = request;
  ASSIGN_OR_RETURN(*answer.mutable_release(),
                   pinned != nullptr ? pinned->release() : source.FindRelease(wanted));
  Resolver resolver(source, request, answer.release());
  bool anywhere = false;
  for (const std::string_view name : kPlatforms) {
    ASSIGN_OR_RETURN(lock::Platform platform, resolver.Resolve(name));
    if (pinned != nullptr) KeepPins(*pinned, platform);
    anywhere |= platform.unavailable().empty();
    *answer.add_platforms() = std::move(platform);
  }
  if (anywhere) return answer;
  return Invalid("{}", answer.platforms(0).unavailable())
      .Fix("Take it out of the playbook, or use another release or source.");
}

}  // namespace

const lock::Toolkit* FindAnswer(const lock::File& lock, const lock::Request& request) {
  const std::string wanted = request.SerializeAsString();
  for (const lock::Toolkit& toolkit : lock.toolkits()) {
    if (toolkit.request().SerializeAsString() == wanted) return &toolkit;
  }
  return nullptr;
}

bool LockFits(const lock::File& lock, const std::vector<StackSpec>& stacks) {
  std::set<const lock::Toolkit*> used;
  for (const StackSpec& stack : stacks) {
    for (const ToolkitSpec& toolkit : stack.toolkits)
      used.insert(FindAnswer(lock, toolkit.request));
  }
  return lock.lock_version() != 0 && !used.contains(nullptr) &&
         used.size() == static_cast<size_t>(lock.toolkits_size());
}

StatusOr<lock::File> UpdateLock(const lock::File& old, const std::vector<StackSpec>& stacks,
                                Sources& sources) {
  lock::File lock;
  lock.set_lock_version(kLockVersion);
  for (const StackSpec& stack : stacks) {
    for (const ToolkitSpec& toolkit : stack.toolkits) {
      if (FindAnswer(lock, toolkit.request) != nullptr) continue;
      if (const lock::Toolkit* kept = FindAnswer(old, toolkit.request)) {
        *lock.add_toolkits() = *kept;
        continue;
      }
      auto answer =
          Answer(old, toolkit.request, sources.Get(toolkit.request.source(), toolkit.mirror));
      if (!answer.ok()) return Error(answer.status()).In(toolkit.where);
      *lock.add_toolkits() = *std::move(answer);
    }
  }
  return lock;
}

}  // namespace gpuform
