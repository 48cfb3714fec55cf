#include "controller/sources/lock_file.h"

#include <google/protobuf/util/json_util.h>

#include "common/folder.h"
#include "common/sha256.h"
#include "common/version.h"

namespace gpuform::controller {
namespace {

bool IsSound(const lock::Wheel& wheel) {
  return IsSha256(wheel.sha256()) && IsWord(wheel.name(), "-") &&
         IsWord(wheel.version(), "._+-!") && IsWord(wheel.file(), "._+-!") &&
         wheel.file().ends_with(".whl") &&
         (wheel.source().empty() || IsSha256(wheel.source_sha256()));
}

// Empty if there is none.
std::string FirstFault(const lock::File& lock) {
  if (lock.lock_version() == 0) return "it has no lock_version";
  for (const lock::Toolkit& toolkit : lock.toolkits()) {
    const Version release = Version::Of(toolkit.release());
    const Version asked = Version::Of(toolkit.request().version());
    if (release.size() != 3 ||
        !release.StartsWith(toolkit.found().empty() ? asked : Version::Of(asked.Text(2)))) {
      return Format("'{}' is not a release of {}", toolkit.release(), toolkit.request().version());
    }
    for (const lock::Platform& platform : toolkit.platforms()) {
      for (const lock::Artifact& artifact : platform.artifacts()) {
        if (!IsSha256(artifact.sha256()) || !StaysInside(artifact.file()) ||
            !IsWord(artifact.component(), "_")) {
          return Format("the entry of '{}' is malformed", artifact.component());
        }
      }
    }
  }
  for (const lock::Python& python : lock.python()) {
    for (const lock::PythonPlatform& platform : python.platforms()) {
      for (const lock::Wheel& wheel : platform.wheels()) {
        if (!IsSound(wheel)) return Format("the entry of '{}' is malformed", wheel.name());
      }
      if (platform.unavailable().empty() && !platform.deferred() &&
          !IsSound(platform.installer())) {
        return Format("the installer of '{}' is malformed", python.request().name());
      }
    }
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
  const std::string fault = parsed ? FirstFault(lock) : "it is not the JSON of a lock";
  if (fault.empty()) return lock;
  return Invalid("{} is damaged: {}", path, Printable(fault))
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
