#include "controller/sources/python_resolver.h"

#include <unistd.h>

#include <filesystem>

#include "common/parallel.h"
#include "common/python_requirement.h"
#include "common/python_version.h"
#include "common/url.h"
#include "common/version.h"
#include "controller/sources/python_project.h"
#include "controller/sources/source_build.h"

namespace gpuform::controller {
namespace {

constexpr size_t kPagesAtOnce = 8;
// The newest glibc 2.N that uv's --python-platform accepts.
constexpr uint32_t kNewestGlibc = 40;

// The hash that `old` has for a file, or "". A URL keeps its pinned hash, as a version would.
std::string PinnedHash(const lock::PythonPlatform& old, const std::string& file) {
  for (const lock::Wheel& pin : old.wheels()) {
    if (pin.source() == file) return pin.source_sha256();
    if (pin.file() == file) return pin.sha256();
  }
  return "";
}

bool NamesPackage(const std::vector<PythonRequirement>& requirements, const std::string& name) {
  return !name.empty() && Any(requirements, [&](auto& one) { return one.name == name; });
}

}  // namespace

WheelArchive::Policy DownloadPolicyForLocking(bool needed) {
  if (needed) return {.always_download_bytes = uint64_t{64} << 20};
  return {.always_download_bytes = uint64_t{256} << 10, .max_download_bytes = uint64_t{32} << 20};
}

Status PythonResolver::BuildFromSource(ResolvedPackage& package) {
  Wheel source = package.file;
  ASSIGN_OR_RETURN(package.file, BuildWheel(source, spec_.version, uv_, cache_));
  package.pin.set_source(source.file);
  package.pin.set_source_sha256(source.sha256);
  return RequireFittingBuild(package);
}

Status PythonResolver::RequireFittingBuild(const ResolvedPackage& package) const {
  if (IsCompatible(package.file, target_)) return OkStatus();
  return Invalid(
             "{} is a source package, and the controller builds {} from it, which is not for "
             "Python {} on {}",
             package.pin.source(), package.file.file, spec_.version, target_.machine())
      .Fix("Lock on such a machine with python{} installed, or put a wheel under `find_links`.",
           spec_.version);
}

StatusOr<ResolvedPackage> PythonResolver::ResolveDirect(const PythonRequirement& requirement,
                                                        std::string commit) {
  ResolvedPackage package;
  if (requirement.is_git()) {
    if (const std::string pinned = PinnedCommit(old_, requirement); !pinned.empty())
      commit = pinned;
    ASSIGN_OR_RETURN(package.file,
                     BuildWheelFromGit(requirement, commit, spec_.version, uv_, cache_));
    package.pin.set_source(requirement.FileName());
    package.pin.set_source_sha256(HashOfCommit(requirement, commit));
    package.pin.set_commit(commit);
    RETURN_IF_ERROR(RequireFittingBuild(package));
    return package;
  }
  package.file = WheelFinder::Direct(requirement);
  if (!requirement.is_local() && package.file.sha256.empty()) {
    package.file.sha256 = PinnedHash(old_, package.file.file);
  }
  if (package.file.is_source()) {
    RETURN_IF_ERROR(BuildFromSource(package));
  } else if (!IsCompatible(package.file, target_)) {
    return Invalid("{} is not for Python {} on {} with glibc {}", package.file.file, spec_.version,
                   target_.machine(), spec_.glibc)
        .Fix("Name the right wheel, or set the environment's `version` or `glibc`.");
  }
  return package;
}

StatusOr<Strings> PythonResolver::PrepareLines(const std::vector<PythonRequirement>& requirements) {
  Strings lines;
  for (PythonRequirement requirement : requirements) {
    if (requirement.location.empty()) {
      lines.push_back(requirement.Line(""));
      continue;
    }
    if (MarkerHolds(requirement.marker, {spec_.version, target_.machine()}) == false) continue;
    // An incompatible wheel with a marker is meant for another kind of host.
    if (const Wheel named = WheelFinder::Direct(requirement);
        !named.is_source() && !IsCompatible(named, target_) && !requirement.marker.empty())
      continue;
    ASSIGN_OR_RETURN(ResolvedPackage package, ResolveDirect(requirement));
    // Opening the wheel here gives a clearer error than uv's if it is damaged.
    RETURN_IF_ERROR(
        WheelArchive::Open(package.file, DownloadPolicyForLocking(needed_), cache_).status());
    if (!needed_ && package.file.size > DownloadPolicyForLocking(false).max_download_bytes) {
      return absl::ResourceExhaustedError(package.file.file + " would have to be downloaded");
    }
    RETURN_IF_ERROR(FetchWhole(package.file, cache_));
    requirement.name = ReadFileName(package.file);
    const std::string path =
        Format("{}/{}/{}", uv_.folder(), package.file.sha256, package.file.file);
    RETURN_IF_ERROR(MakeFolders(Parent(path)));
    if (!Exists(path) && symlink(cache_.Path(package.file.sha256).c_str(), path.c_str()) != 0) {
      return SystemError("cannot make {}", path);
    }
    lines.push_back(requirement.Line(ToUrl(path)));
    staged_[package.file.sha256] = package;
  }
  return lines;
}

std::optional<lock::Wheel> ReadUvPin(const std::string& line) {
  const size_t comment = std::min(line.find(" #"), line.size());
  const Strings words = Split(line.substr(0, comment), " =");
  if (words.size() < 2 || words[0].starts_with('#')) return std::nullopt;
  lock::Wheel pin;
  pin.set_name(ProjectName(words[0]));
  if (words[1] != "@") pin.set_version(words[1]);
  const size_t via = line.find("via ", comment);
  if (via == std::string::npos) return pin;
  for (const std::string& piece : Split(line.substr(via + 4), ",")) {
    const std::string parent(Trim(piece));
    if (parent.starts_with("-r ")) pin.set_asked(true);
    if (IsWord(parent, "-") && !parent.starts_with('-')) pin.add_via(parent);
  }
  return pin;
}

Status PythonResolver::AddPinnedPackage(const std::string& line) {
  const std::optional<lock::Wheel> pin = ReadUvPin(line);
  if (!pin) return OkStatus();
  if (packages_.contains(pin->name()) && packages_[pin->name()].from_project) return OkStatus();
  ResolvedPackage package;
  if (pin->version().empty()) {
    const auto staged = std::ranges::find_if(
        staged_, [&](const auto& one) { return StrContains(line, one.first); });
    if (staged == staged_.end()) {
      return Invalid("a package needs {} from a URL of its own choice", pin->name())
          .Fix("List {} under `overrides`, with a version or with that URL.", pin->name());
    }
    package = staged->second;
    package.pin.set_version(package.file.version);
  }
  package.pin.MergeFrom(*pin);
  packages_[pin->name()] = package;
  return OkStatus();
}

Strings PythonResolver::TargetOptions() const {
  Strings options = {"--python-version=" + spec_.version,
                     Format("--python-platform={}-manylinux_2_{}", target_.machine(),
                            std::min(Version::Of(spec_.glibc)[1], kNewestGlibc))};
  if (!spec_.exclude_newer.empty()) options.push_back("--exclude-newer=" + spec_.exclude_newer);
  return options;
}

Status PythonResolver::ExplainMissingUploadTimes(const Status& failure) {
  if (spec_.exclude_newer.empty() || !absl::IsInvalidArgument(failure)) return failure;
  for (const PythonRequirement& asked : spec_.packages) {
    if (!asked.location.empty() || spec_.places.index_by_project.contains(asked.name)) continue;
    const auto files = finder_.Find(asked.name, [](const Wheel&) { return true; });
    if (!files.ok() || files->empty() || !LocalPath(files->front().address.url).empty() ||
        Any(*files, [](const Wheel& file) { return !file.uploaded.empty(); }))
      continue;
    return Invalid(
               "`exclude_newer` leaves no {}, since its index does not say when files were "
               "uploaded",
               asked.name)
        .Id(FindingId::kPythonResolve)
        .Fix(
            "Lock with an index that does: the lock then works with any mirror. Or set "
            "`exclude_newer: none`.");
  }
  return failure;
}

Status PythonResolver::Compile(const Strings& lines, const Strings& options) {
  if (lines.empty()) return OkStatus();
  // uv prefers the versions that it finds in its output file.
  std::string pins;
  for (const lock::Wheel& old_pin : old_.wheels())
    pins += Format("{}=={}\n", old_pin.name(), old_pin.version());
  RETURN_IF_ERROR(WriteFileAtomically(uv_.folder() + "/pins.txt", pins));
  RETURN_IF_ERROR(WriteFileAtomically(uv_.folder() + "/packages", Join(lines, "\n")));
  Strings arguments = {"pip",         "compile",
                       "packages",    "--output-file=pins.txt",
                       "--no-header", "--annotation-style=line"};
  arguments.insert(arguments.end(), options.begin(), options.end());
  const auto output = uv_.Run(arguments, std::chrono::minutes(needed_ ? 60 : 1));
  if (!output.ok()) return ExplainMissingUploadTimes(output.status());
  for (const std::string& line : Split(*output, "\n")) RETURN_IF_ERROR(AddPinnedPackage(line));
  return OkStatus();
}

StatusOr<ResolvedPackage> PythonResolver::ResolveProjectPackage(const std::string& path,
                                                                const ProjectPackage& listed) {
  ResolvedPackage package;
  if (!listed.source) {
    package.pin.set_name(listed.name);
    package.pin.set_version(listed.version);
    const Wheel* chosen = BestWheelFor(listed.files, target_);
    if (chosen == nullptr) {
      ASSIGN_OR_RETURN(chosen, SourceToBuild(package.pin, listed.files));
    }
    package.file = *chosen;
    package.file.address = WheelFinder::At(chosen->address.url);
    return package;
  }
  const PythonRequirement& source = *listed.source;
  if (source.is_local() && !Exists(source.location))
    return Invalid("{} needs {}, which is not on the controller", path, source.location);
  ASSIGN_OR_RETURN(package, ResolveDirect(source, listed.commit));
  package.pin.set_name(ReadFileName(package.file));
  package.pin.set_version(package.file.version);
  if (!source.is_local()) return package;
  // The lock is out of date once this changes, though the project's own file has not.
  std::error_code error;
  const std::string relative = std::filesystem::proximate(source.location, Parent(path), error);
  ASSIGN_OR_RETURN(const std::string sha256, cache_.HashOfLocal(source.location));
  package.pin.set_source("./" + Printable(relative));
  package.pin.set_source_sha256(sha256);
  package.pin.set_local(true);
  return package;
}

Status PythonResolver::AddExtrasOf(const ResolvedPackage& package) {
  const lock::Wheel& pin = package.pin;
  for (const PythonRequirement& asked : spec_.packages) {
    if (asked.name != pin.name() || asked.extras.empty()) continue;
    if (!pin.source().empty()) {
      return Invalid("`packages` cannot add {} to {}, which the project builds", asked.extras,
                     pin.name())
          .Id(FindingId::kPythonResolve)
          .Fix("Name the project's own under `extras`. For any other, change the project.");
    }
    PythonRequirement pinned = asked;
    pinned.specifier = "==" + pin.version();
    lines_by_name_[pin.name()] += pinned.Line("") + "\n";
  }
  return OkStatus();
}

Status PythonResolver::AddProject(const std::string& path, const Strings& lines) {
  RETURN_IF_ERROR(WriteFileAtomically(uv_.folder() + "/packages", Join(lines, "\n")));
  Strings options = options_;
  options.insert(options.begin(), "packages");
  ASSIGN_OR_RETURN(const std::vector<ProjectPackage> listed,
                   ReadProject(path, spec_, target_, options, old_, uv_, finder_, cache_));
  for (const ProjectPackage& one : listed) {
    const bool is_staged = one.source && Any(staged_, [&](const auto& staged) {
                             return StrContains(one.source->location, staged.first);
                           });
    if (NamesPackage(spec_.overrides, one.name) && !packages_.contains(one.name)) {
      // Its replacement may need packages that the project lacks.
      lines_by_name_[one.name] = one.name;
      continue;
    }
    if (is_staged || (packages_.contains(one.name) && !packages_[one.name].from_project)) continue;
    ASSIGN_OR_RETURN(ResolvedPackage package, ResolveProjectPackage(path, one));
    package.from_project = true;
    package.pin.set_asked(one.source || NamesPackage(spec_.packages, one.name));
    if (BaseName(path) != "pyproject.toml") RETURN_IF_ERROR(AddExtrasOf(package));
    const auto [kept, is_new] = packages_.emplace(package.pin.name(), package);
    if (is_new || kept->second.file.file == package.file.file) continue;
    return Invalid("{} has {}, and another of `requirements` has {}", BaseName(path),
                   package.file.file, kept->second.file.file)
        .Fix("Make the projects agree, or list that package under `overrides`.");
  }
  return OkStatus();
}

void PythonResolver::PreferOwnLocation(ResolvedPackage& package) {
  Wheel& listed = package.file;
  if (!package.pin.source().empty()) return;
  const auto files = finder_.Find(package.pin.name(), [&](const Wheel& file) {
    // Without a hash, a file of the same name elsewhere could be another build.
    if (listed.sha256.empty())
      return UrlWithoutSecrets(file.address.url) == UrlWithoutSecrets(listed.address.url);
    return file.file == listed.file && (file.sha256.empty() || file.sha256 == listed.sha256);
  });
  if (files.ok() && !files->empty()) listed.address = files->front().address;
  if (listed.sha256.empty() && LocalPath(listed.address.url).empty())
    listed.sha256 = PinnedHash(old_, listed.file);
  package.pin.set_local(!LocalPath(listed.address.url).empty());
}

StatusOr<const Wheel*> PythonResolver::SourceToBuild(const lock::Wheel& pin,
                                                     const std::vector<Wheel>& files) const {
  const std::string no_wheel = Format("{} {} has no wheel for Python {} on {}", pin.name(),
                                      pin.version(), spec_.version, target_.machine());
  // If a wheel exists for a newer glibc, suggest `glibc:` in place of compiling for hours.
  for (uint32_t minor = Version::Of(spec_.glibc)[1] + 1; minor < 100; ++minor) {
    if (BestWheelFor(files, {target_.platform, spec_.version, Format("2.{}", minor)}) == nullptr)
      continue;
    return Invalid("{} with glibc {}, only for 2.{}", no_wheel, spec_.glibc, minor)
        .Fix("If the hosts have that, give the environment `glibc: 2.{}`.", minor);
  }
  const auto source = std::ranges::find_if(files, &Wheel::is_source);
  if (source == files.end()) return Invalid("{}", no_wheel);
  if (std::ranges::all_of(files, &Wheel::is_source)) return &*source;
  // The project has wheels for other systems, so it compiles native code. That needs a controller
  // with the target's CPU and Python.
  if (target_.platform != ControllerPlatform() || !uv_.HasPython(spec_.version)) {
    return Invalid("{}, and the controller cannot build one", no_wheel)
        .Fix("Put a wheel under `find_links`, or lock on such a machine with python{} installed.",
             spec_.version);
  }
  if (!needed_) return absl::ResourceExhaustedError(source->file + " would have to be compiled");
  return &*source;
}

Status PythonResolver::FindFile(ResolvedPackage& package) {
  const lock::Wheel& pin = package.pin;
  const PythonVersion version = PythonVersion::Of(pin.version());
  const auto of_version = [&](const Wheel& file) {
    // Both times are RFC 3339 in UTC, whose text sorts as the time does, to the second.
    const bool is_too_new = !spec_.exclude_newer.empty() && file.uploaded > spec_.exclude_newer;
    return PythonVersion::Of(file.version) == version && !is_too_new;
  };
  ASSIGN_OR_RETURN(std::vector<Wheel> files, finder_.Find(pin.name(), [&](const Wheel& file) {
    return of_version(file) && IsCompatible(file, target_);
  }));
  const Wheel* chosen = BestWheelFor(files, target_);
  if (chosen == nullptr) {
    ASSIGN_OR_RETURN(files, finder_.Find(pin.name(), of_version));
    ASSIGN_OR_RETURN(chosen, SourceToBuild(pin, files));
  }
  package.file = *chosen;
  for (const lock::Wheel& old_pin : old_.wheels()) {
    const bool built = !old_pin.source().empty();
    for (const Wheel& file : files) {
      if (file.file != (built ? old_pin.source() : old_pin.file())) continue;
      package.file = file;
      // A file on the controller may be rebuilt under the same name. Any other must keep its hash.
      if (LocalPath(file.address.url).empty())
        package.file.sha256 = built ? old_pin.source_sha256() : old_pin.sha256();
    }
  }
  package.pin.set_local(!LocalPath(package.file.address.url).empty());
  return OkStatus();
}

Status PythonResolver::AddListOption(const char* name, const Strings& lines) {
  if (lines.empty()) return OkStatus();
  options_.push_back(Format("--{0}={0}", name));
  return WriteFileAtomically(Format("{}/{}", uv_.folder(), name), Join(lines, "\n"));
}

Status PythonResolver::CompileAlone(const Strings& lines) {
  Strings options = options_;
  options.emplace_back("--no-deps");
  return Compile(lines, options);
}

Status PythonResolver::RequireAgreementWithProjects() const {
  for (const PythonRequirement& asked : spec_.packages) {
    const auto taken = packages_.find(asked.name);
    if (taken == packages_.end() || !taken->second.from_project ||
        MarkerHolds(asked.marker, {spec_.version, target_.machine()}) == false)
      continue;
    const std::string& version = taken->second.pin.version();
    if (asked.location.empty() && PythonVersion::Of(version).Meets(asked.specifier).value_or(true))
      continue;
    return Invalid("'{}' asks for {}, and its project has {} {}", spec_.name,
                   asked.Line(asked.location.empty() ? "" : asked.FileName()), asked.name, version)
        .Id(FindingId::kPythonResolve)
        .Fix("Change the project, or list it under `overrides` to replace the project's pin.");
  }
  return OkStatus();
}

StatusOr<std::vector<ResolvedPackage>> PythonResolver::Resolve() {
  ASSIGN_OR_RETURN(Strings packages, PrepareLines(spec_.packages));
  ASSIGN_OR_RETURN(const Strings no_deps_lines, PrepareLines(spec_.no_deps));
  ASSIGN_OR_RETURN(const Strings overrides, PrepareLines(spec_.overrides));
  ASSIGN_OR_RETURN(const Strings constraints, PrepareLines(spec_.constraints));
  options_ = TargetOptions();
  RETURN_IF_ERROR(AddListOption("overrides", overrides));
  RETURN_IF_ERROR(AddListOption("constraints", constraints));
  RETURN_IF_ERROR(CompileAlone(no_deps_lines));
  for (const std::string& path : spec_.projects) RETURN_IF_ERROR(AddProject(path, packages));
  RETURN_IF_ERROR(RequireAgreementWithProjects());
  // The packages so far replace whatever other packages require under the same names.
  Strings excluded = KeysOf(packages_);
  for (const auto& [name, line] : lines_by_name_) {
    std::erase(excluded, name);
    packages.push_back(line);
  }
  RETURN_IF_ERROR(AddListOption("excludes", excluded));
  RETURN_IF_ERROR(Compile(packages, options_));

  std::vector<ResolvedPackage> resolved;
  for (const auto& [name, package] : packages_) resolved.push_back(package);
  std::vector<Status> results(resolved.size());
  InParallel(resolved.size(), kPagesAtOnce, [&](size_t i) {
    if (resolved[i].from_project) PreferOwnLocation(resolved[i]);
    if (resolved[i].file.file.empty()) results[i] = FindFile(resolved[i]);
  });
  for (const Status& result : results) RETURN_IF_ERROR(result);
  for (ResolvedPackage& package : resolved) {
    if (package.file.is_source()) RETURN_IF_ERROR(BuildFromSource(package));
  }
  return resolved;
}

}  // namespace gpuform::controller
