#include "controller/sources/source_files.h"

#include <set>

#include "common/certificate.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::controller {
namespace {

bool IsBuildOutputOrCache(const std::string& path, bool is_at_top) {
  const std::string name = BaseName(path);
  return name == ".git" || name == "__pycache__" || name == ".cache" ||
         name.ends_with(".egg-info") || (is_at_top && (name == "build" || name == "dist")) ||
         path == Environment("XDG_CACHE_HOME") || Exists(path + "/pyvenv.cfg") ||
         Exists(path + "/CACHEDIR.TAG");
}

bool IsBundle(const std::string& path) { return path.ends_with(".bundle") && !IsFolder(path); }

// The folder's hash goes into the lock, so it must not depend on the lock.
bool IsLockOrBundle(const std::string& path) {
  return IsBundle(path) ||
         (path.ends_with(".lock") && StrContains(ReadFile(path).value_or(""), "\"lock_version\""));
}

bool HoldsCertificateAndKey(const std::string& folder) {
  return Exists(folder + Credentials::kAuthorityFile) && Exists(folder + Credentials::kKeyFile);
}

// A file of variables, an inventory, the state folder, or what `gpuform cert issue` has written.
bool MayHoldSecrets(const std::string& path) {
  const auto is_named = [&](auto& pattern) { return GlobMatches(pattern, BaseName(path)); };
  return Any(Split(".env .env.* .envrc .netrc inventory.yaml", " "), is_named) ||
         (Exists(path + "/format") && HoldsCertificateAndKey(path + "/tls")) ||
         (BaseName(Parent(path)) == "certs" && HoldsCertificateAndKey(path));
}

// The files and folders that git ignores in `folder`. None if that is in no repository.
std::set<std::string> IgnoredByGit(const std::string& folder) {
  std::set<std::string> paths;
  const auto git = FindProgram("git", Environment("PATH"));
  if (!git.ok()) return paths;
  const auto listed = RunOrFail({.arguments = {*git, "-C", folder, "ls-files", "-z", "--others",
                                               "--ignored", "--exclude-standard", "--directory"},
                                 .environment = InheritedEnvironment()});
  for (const std::string& path : Split(listed.value_or(""), {"\0", 1}))
    paths.insert(Format("{}/{}", folder, Join(Split(path, "/"), "/")));
  return paths;
}

using PathTest = std::function<bool(const std::string& path)>;

Status AddSourceFiles(const std::string& folder, const std::string& below,
                      const PathTest& is_left_out, Strings& files) {
  ASSIGN_OR_RETURN(const Strings names, ListFolder(folder + "/" + below));
  for (const std::string& name : names) {
    const std::string path = Format("{}/{}{}", folder, below, name);
    if (IsBuildOutputOrCache(path, below.empty()) || is_left_out(path)) continue;
    if (ReadLink(path) || !IsFolder(path)) {
      files.push_back(below + name);
    } else {
      RETURN_IF_ERROR(AddSourceFiles(folder, below + name + "/", is_left_out, files));
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Strings> FilesToBuild(const std::string& folder) {
  Strings files;
  RETURN_IF_ERROR(AddSourceFiles(folder, "", IsBundle, files));
  return files;
}

StatusOr<Strings> SourceFiles(const std::string& folder) {
  const std::set<std::string> ignored = IgnoredByGit(folder);
  const auto is_left_out = [&](const std::string& path) {
    return ignored.contains(path) || IsLockOrBundle(path) || MayHoldSecrets(path);
  };
  Strings files;
  RETURN_IF_ERROR(AddSourceFiles(folder, "", is_left_out, files));
  return files;
}

}  // namespace gpuform::controller
