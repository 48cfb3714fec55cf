#include "controller/sources/python_answer.h"

#include <atomic>

#include "common/parallel.h"
#include "common/protocol.h"
#include "controller/sources/python_check.h"
#include "controller/sources/python_request.h"
#include "controller/sources/python_resolver.h"
#include "controller/sources/wheel_cuda.h"

namespace gpuform::controller {
namespace {

constexpr size_t kWheelsAtOnce = 6;

bool IsLocked(const lock::PythonPlatform* platform) {
  return platform != nullptr && !platform->deferred() && platform->unavailable().empty();
}

Strings TorchLines(const lock::PythonRequest& request) {
  Strings lines;
  for (const auto* list :
       {&request.packages(), &request.no_deps(), &request.overrides(), &request.constraints()}) {
    std::ranges::copy_if(*list, std::back_inserter(lines), [](const std::string& line) {
      return line.substr(0, line.find_first_of(" [<>=!~")) == "torch";
    });
  }
  return lines;
}

class Locker {
 public:
  Locker(const PythonSpec& spec, const lock::Python* old, Sources& sources)
      : spec_(spec), old_(old), finder_(sources.Finder(spec.places)), cache_(sources.cache()) {}

  StatusOr<lock::Python> Answer(const Platforms& needed, bool fits) {
    ASSIGN_OR_RETURN(*answer_.mutable_request(), RequestOf(spec_, cache_));
    ASSIGN_OR_RETURN(uv_, Uv::Prepare(OwnInstaller(old_), finder_, cache_));
    Strings names(kPlatforms.begin(), kPlatforms.end());
    std::ranges::stable_sort(names, {}, [&](const std::string& name) {
      return std::pair(!needed.contains(name), name != OwnPlatform());
    });
    Status first_lack;
    for (const std::string& name : names) {
      const lock::PythonPlatform* was = FindPlatform(old_, name);
      // Until one platform is locked, the next is worth its cost.
      const bool worth = needed.contains(name) || (needed.empty() && Sibling() == nullptr);
      auto platform =
          fits && was != nullptr && !(was->deferred() && worth) ? *was : Lock(name, worth);
      if (!platform.ok()) {
        const Status error = platform.status();
        const bool lacks = absl::IsInvalidArgument(error);
        if (!lacks && worth) return first_lack.ok() ? error : Explain(first_lack);
        if (lacks) first_lack.Update(error);
        platform = lock::PythonPlatform();
        platform->set_name(name);
        platform->set_deferred(!lacks);
        if (lacks) platform->set_unavailable(WithoutAddresses(MessageOf(error)));
      }
      *answer_.add_platforms() = *platform;
    }
    if (Sibling() == nullptr && !first_lack.ok()) return Explain(first_lack);
    std::sort(answer_.mutable_platforms()->begin(), answer_.mutable_platforms()->end(),
              [](const auto& a, const auto& b) { return a.name() > b.name(); });
    return answer_;
  }

 private:
  static std::string WithoutAddresses(const std::string& text) {
    Strings words = Split(text, " ");
    for (std::string& word : words) {
      if (StrContains(word, "://")) word = word.ends_with(".whl") ? BaseName(word) : "(an address)";
    }
    return Join(words, " ");
  }

  Status Explain(const Status& lack) const {
    if (!FixOf(lack).empty()) return lack;
    const std::string message = MessageOf(lack);
    if (!TorchLines(answer_.request()).empty() && GlobMatches("* on torch[<>=!~]*", message)) {
      return Refused("the torch that '{}' asks for would have to be replaced. {}", spec_.name,
                     message)
          .Id("python.torch")
          .Fix(
              "Use versions that agree. To keep that torch whatever other packages ask for, list "
              "it under `overrides`; `gpuform match` says whether they then fit.");
    }
    return Error(lack)
        .Id("python.resolve")
        .Fix(
            "Check the names and versions, and that they have wheels for Python {}. `overrides` "
            "overrules a package's own pin, and `glibc` allows newer wheels.",
            spec_.version);
  }

  // A platform of this answer that is locked already, or null.
  const lock::PythonPlatform* Sibling() const {
    for (const lock::PythonPlatform& platform : answer_.platforms()) {
      if (IsLocked(&platform)) return &platform;
    }
    return nullptr;
  }

  // A platform that is locked for the first time gets the other's versions where it can.
  lock::PythonPlatform PinsFor(const std::string& name) const {
    const lock::PythonPlatform* from = FindPlatform(old_, name);
    if (!IsLocked(from)) from = Sibling();
    if (from == nullptr) from = FindPlatform(old_, OwnPlatform());
    lock::PythonPlatform pins = from == nullptr ? lock::PythonPlatform() : *from;
    // Two indexes may give the same name to different builds.
    if (old_ != nullptr && old_->request().places() != answer_.request().places()) {
      for (lock::Wheel& wheel : *pins.mutable_wheels()) {
        wheel.clear_file();
        wheel.clear_source();
      }
    }
    return pins;
  }

  // Fills in what only the file itself can tell.
  Status Describe(Resolved& package, const lock::PythonPlatform& old, uint32_t expected,
                  bool worth) const {
    lock::Wheel& pin = package.pin;
    Wheel& file = package.file;
    const lock::Wheel* other = Sibling() == nullptr ? nullptr : FindWheel(*Sibling(), pin.name());
    pin.set_file(file.file);
    for (const lock::Wheel* known : {FindWheel(old, pin.name()), &old.installer(), other}) {
      if (known == nullptr || file.sha256.empty() || known->sha256() != file.sha256 ||
          (expected != 0 && !known->cuda().empty() &&
           !MajorsIn(known->cuda()).contains(expected))) {
        continue;
      }
      pin.set_sha256(known->sha256());
      pin.set_size(known->size());
      pin.set_unpacked_size(known->unpacked_size());
      pin.set_cuda(known->cuda());
      pin.set_cpu_only(known->cpu_only());
      return OkStatus();
    }
    ASSIGN_OR_RETURN(const WheelArchive archive,
                     WheelArchive::Open(file, LockPolicy(worth), cache_));
    pin.set_sha256(file.sha256);
    pin.set_size(file.size);
    for (const WheelArchive::Member& member : archive.members())
      pin.set_unpacked_size(pin.unpacked_size() + member.size);
    // What has no CUDA on one platform is not searched for it on a second that no host has.
    if (!worth && other != nullptr && other->cuda().empty() && !other->cpu_only())
      return OkStatus();
    ASSIGN_OR_RETURN(const CudaBuild build, ReadBuild(file, archive, worth ? expected : 0, cache_));
    if (!worth && expected != 0 && !build.cuda.empty() &&
        !MajorsIn(build.cuda).contains(expected) &&
        (other == nullptr || other->cuda() != build.cuda)) {
      return absl::ResourceExhaustedError(file.file + " would have to be read to its end");
    }
    pin.set_cuda(build.cuda);
    pin.set_cpu_only(build.cpu_only);
    return OkStatus();
  }

  Status PinInstaller(const lock::PythonPlatform& old, bool worth, lock::PythonPlatform& platform) {
    if (old.has_installer()) {
      *platform.mutable_installer() = old.installer();
      return OkStatus();
    }
    const lock::Wheel like = Sibling() != nullptr ? Sibling()->installer() : OwnInstaller(old_);
    Resolved uv;
    ASSIGN_OR_RETURN(uv.file, FindUv(finder_, platform.name(), like.version()));
    uv.pin.set_name("uv");
    uv.pin.set_version(uv.file.version);
    RETURN_IF_ERROR(Describe(uv, old, 0, worth));
    *platform.mutable_installer() = uv.pin;
    return OkStatus();
  }

  StatusOr<lock::PythonPlatform> Lock(const std::string& name, bool worth) {
    const lock::PythonPlatform* was = FindPlatform(old_, name);
    const lock::PythonPlatform& old =
        IsLocked(was) ? *was : lock::PythonPlatform::default_instance();
    const lock::PythonPlatform like = PinsFor(name);
    lock::PythonPlatform platform;
    platform.set_name(name);
    Progress::Task task(cache_.progress(), spec_.name);
    task.Doing("resolving for " + name);
    ASSIGN_OR_RETURN(std::vector<Resolved> packages,
                     PythonResolver(spec_, name, like, worth, *uv_, finder_, cache_).Resolve());
    RETURN_IF_ERROR(PinInstaller(old, worth, platform));

    task.Doing("reading " + Count(packages.size(), "wheel"));
    lock::Wheel* torch = nullptr;
    for (Resolved& package : packages) {
      if (package.pin.name() != "torch") continue;
      RETURN_IF_ERROR(Describe(package, old, ExpectedMajor(spec_, nullptr), worth));
      torch = &package.pin;
    }
    const uint32_t expected = ExpectedMajor(spec_, torch);
    std::vector<Status> results(packages.size());
    std::atomic<bool> failed = false;
    InParallel(packages.size(), kWheelsAtOnce, [&](size_t i) {
      if (failed || &packages[i].pin == torch) return;
      results[i] = Describe(packages[i], old, expected, worth);
      if (!results[i].ok()) failed = true;
    });
    for (const Status& result : results) RETURN_IF_ERROR(result);
    for (const Resolved& package : packages) *platform.add_wheels() = package.pin;

    const bool same_torch = old_ != nullptr &&
                            TorchLines(old_->request()) == TorchLines(answer_.request()) &&
                            old_->request().places() == answer_.request().places() &&
                            old_->request().version() == spec_.version;
    RETURN_IF_ERROR(CheckTorch(spec_, platform, same_torch ? FindWheel(old, "torch") : nullptr));
    RETURN_IF_ERROR(CheckHashes(spec_, platform));
    return platform;
  }

  const PythonSpec& spec_;
  const lock::Python* old_;
  WheelFinder& finder_;
  const Cache& cache_;
  std::unique_ptr<Uv> uv_;
  lock::Python answer_;
};

}  // namespace

StatusOr<lock::Python> AnswerPython(const PythonSpec& spec, const lock::Python* old, bool fits,
                                    const Platforms& needed, Sources& sources) {
  return Locker(spec, old, sources).Answer(needed, fits);
}

}  // namespace gpuform::controller
