#include "controller/sources/lock_file.h"

#include <google/protobuf/util/json_util.h>

#include "common/folder.h"
#include "common/sha256.h"
#include "common/version.h"
#include "controller/sources/git_checkout.h"

namespace gpuform::controller {
namespace {

bool IsWellFormed(const lock::Wheel& wheel) {
  return IsSha256(wheel.sha256()) && IsWord(wheel.name(), "-") &&
         IsWord(wheel.version(), "._+-!") && IsWord(wheel.file(), "._+-!") &&
         wheel.file().ends_with(".whl") &&
         (wheel.source().empty() || IsSha256(wheel.source_sha256())) &&
         (wheel.commit().empty() || IsCommit(wheel.commit()));
}

bool IsWellFormed(const lock::Interpreter& python) {
  return IsSha256(python.sha256()) && IsWord(python.version(), ".") &&
         IsWord(python.file(), "._+-");
}

// Each of these returns the first thing that is wrong with a part of a lock, or "". Names and
// hashes become paths in the cache, so none may go unchecked.
std::string ArchiveDefect(const google::protobuf::RepeatedPtrField<lock::Platform>& platforms) {
  for (const lock::Platform& platform : platforms) {
    for (const lock::Artifact& artifact : platform.artifacts()) {
      if (!IsSha256(artifact.sha256()) || !IsSafeRelativePath(artifact.file()) ||
          !IsWord(artifact.component(), "_")) {
        return Format("the entry of '{}' is malformed", artifact.component());
      }
    }
  }
  return "";
}

std::string ToolkitDefect(const lock::Toolkit& toolkit) {
  const Version release = Version::Of(toolkit.release());
  const Version asked = Version::Of(toolkit.request().version());
  // An entry for a host's own update shares only X.Y with the request.
  const Version prefix = toolkit.found().empty() ? asked : Version::Of(asked.Text(2));
  // apt chooses the update, so its usual entry pins only cuDNN and NCCL.
  const bool is_from_apt = toolkit.request().source() == "apt" && release.size() == 2;
  if ((release.size() != 3 && !is_from_apt) || !release.StartsWith(prefix)) {
    return Format("'{}' is not a release of {}", toolkit.release(), toolkit.request().version());
  }
  return ArchiveDefect(toolkit.platforms());
}

std::string DriverDefect(const lock::Driver& driver) {
  const Version version = Version::Of(driver.version());
  const bool awaits_upgrade =
      driver.version().empty() && driver.request().source() == "packages" && driver.hosts().empty();
  const bool fits =
      version.size() > 1 && version.StartsWith(Version::Of(driver.request().version()));
  if (!fits && !awaits_upgrade) {
    return Format("'{}' is not a full version of driver {}", driver.version(),
                  driver.request().version());
  }
  return ArchiveDefect(driver.platforms());
}

std::string EnvironmentDefect(const lock::Python& python) {
  for (const lock::PythonPlatform& platform : python.platforms()) {
    for (const lock::Wheel& wheel : platform.wheels()) {
      if (!IsWellFormed(wheel)) return Format("the entry of '{}' is malformed", wheel.name());
    }
    if ((platform.has_pip() && !IsWellFormed(platform.pip())) ||
        (platform.has_interpreter() && !IsWellFormed(platform.interpreter())))
      return Format("the pip or the interpreter of '{}' is malformed", python.request().name());
    const bool is_locked = platform.unavailable().empty() && !platform.deferred();
    if (is_locked && !IsWellFormed(platform.installer())) {
      return Format("the installer of '{}' is malformed", python.request().name());
    }
  }
  return "";
}

std::string LockDefect(const lock::File& lock) {
  if (lock.lock_version() == 0) return "it has no lock_version";
  for (const lock::Toolkit& toolkit : lock.toolkits()) {
    if (std::string defect = ToolkitDefect(toolkit); !defect.empty()) return defect;
  }
  for (const lock::Driver& driver : lock.drivers()) {
    if (std::string defect = DriverDefect(driver); !defect.empty()) return defect;
  }
  for (const lock::Python& python : lock.python()) {
    if (std::string defect = EnvironmentDefect(python); !defect.empty()) return defect;
  }
  return "";
}

}  // namespace

StatusOr<lock::File> ReadLock(const std::string& path) {
  lock::File lock;
  if (!Exists(path)) return lock;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  const bool parsed = google::protobuf::util::JsonStringToMessage(text, &lock, options).ok();
  if (lock.lock_version() > kLockVersion) {
    return Invalid("{} has format {}, and this gpuform knows only up to {}", path,
                   lock.lock_version(), kLockVersion)
        .Fix("Upgrade gpuform. The file was not touched.");
  }
  const std::string defect = parsed ? LockDefect(lock) : "it is not the JSON of a lock";
  if (defect.empty()) return lock;
  return Invalid("{} is damaged: {}", path, Printable(defect))
      .Fix("Restore it from version control, or delete it and run `gpuform lock` for new pins.");
}

Status WriteLock(const std::string& path, const lock::File& lock) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!google::protobuf::util::MessageToJsonString(lock, &text, options).ok()) {
    return Failed("cannot encode {}", path);
  }
  return WriteFileAtomically(RealPath(path).value_or(path), text);
}

}  // namespace gpuform::controller
