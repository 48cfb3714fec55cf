#include "controller/sources/python_resolver.h"

#include <unistd.h>

#include "common/parallel.h"
#include "common/python_version.h"
#include "common/version.h"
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
  if (IsCompatible(package.file, target_)) return OkStatus();
  return Invalid(
             "{} is a source package, and the controller builds {} from it, which is not for "
             "Python {} on {}",
             source.file, package.file.file, spec_.version, target_.machine())
      .Fix("Lock on such a machine with python{} installed, or put a wheel under `find_links`.",
           spec_.version);
}

StatusOr<Strings> PythonResolver::PrepareLines(const std::vector<PythonRequirement>& requirements) {
  Strings lines;
  for (PythonRequirement requirement : requirements) {
    if (requirement.location.empty()) {
      lines.push_back(requirement.Line(""));
      continue;
    }
    ResolvedPackage package = {.file = WheelFinder::Direct(requirement)};
    if (!requirement.is_local() && package.file.sha256.empty()) {
      package.file.sha256 = PinnedHash(old_, package.file.file);
    }
    if (package.file.is_source()) {
      RETURN_IF_ERROR(BuildFromSource(package));
    } else if (!IsCompatible(package.file, target_)) {
      // An incompatible wheel with a marker is meant for another kind of host.
      if (!requirement.marker.empty()) continue;
      return Invalid("{} is not for Python {} on {} with glibc {}", package.file.file,
                     spec_.version, target_.machine(), spec_.glibc)
          .Fix("Name the right wheel, or set the environment's `version` or `glibc`.");
    }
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

Status PythonResolver::Compile(const Strings& lines, const Strings& options) {
  if (lines.empty()) return OkStatus();
  // uv prefers the versions that it finds in its output file.
  std::string pins;
  for (const lock::Wheel& old_pin : old_.wheels())
    pins += Format("{}=={}\n", old_pin.name(), old_pin.version());
  RETURN_IF_ERROR(WriteFileAtomically(uv_.folder() + "/pins.txt", pins));
  RETURN_IF_ERROR(WriteFileAtomically(uv_.folder() + "/packages", Join(lines, "\n")));
  Strings arguments = {"pip",
                       "compile",
                       "packages",
                       "--output-file=pins.txt",
                       "--no-header",
                       "--annotation-style=line",
                       "--python-version=" + spec_.version,
                       Format("--python-platform={}-manylinux_2_{}", target_.machine(),
                              std::min(Version::Of(spec_.glibc)[1], kNewestGlibc))};
  arguments.insert(arguments.end(), options.begin(), options.end());
  ASSIGN_OR_RETURN(const std::string output,
                   uv_.Run(arguments, std::chrono::minutes(needed_ ? 60 : 1)));
  for (const std::string& line : Split(output, "\n")) RETURN_IF_ERROR(AddPinnedPackage(line));
  return OkStatus();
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
    return PythonVersion::Of(file.version) == version;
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

StatusOr<std::vector<ResolvedPackage>> PythonResolver::Resolve() {
  ASSIGN_OR_RETURN(const Strings packages, PrepareLines(spec_.packages));
  ASSIGN_OR_RETURN(const Strings no_deps_lines, PrepareLines(spec_.no_deps));
  ASSIGN_OR_RETURN(const Strings overrides, PrepareLines(spec_.overrides));
  ASSIGN_OR_RETURN(const Strings constraints, PrepareLines(spec_.constraints));
  Strings options;
  const auto add_option = [&](const char* name, const Strings& lines) {
    if (lines.empty()) return OkStatus();
    options.push_back(Format("--{0}={0}", name));
    return WriteFileAtomically(Format("{}/{}", uv_.folder(), name), Join(lines, "\n"));
  };
  RETURN_IF_ERROR(add_option("overrides", overrides));
  RETURN_IF_ERROR(add_option("constraints", constraints));
  Strings without_deps = options;
  without_deps.emplace_back("--no-deps");
  RETURN_IF_ERROR(Compile(no_deps_lines, without_deps));
  // The `no_deps` packages replace whatever other packages require under the same names.
  RETURN_IF_ERROR(add_option("excludes", KeysOf(packages_)));
  RETURN_IF_ERROR(Compile(packages, options));

  std::vector<ResolvedPackage> resolved;
  for (const auto& [name, package] : packages_) resolved.push_back(package);
  std::vector<Status> results(resolved.size());
  InParallel(resolved.size(), kPagesAtOnce, [&](size_t i) {
    if (resolved[i].file.file.empty()) results[i] = FindFile(resolved[i]);
  });
  for (const Status& result : results) RETURN_IF_ERROR(result);
  for (ResolvedPackage& package : resolved) {
    if (package.file.is_source()) RETURN_IF_ERROR(BuildFromSource(package));
  }
  return resolved;
}

}  // namespace gpuform::controller
