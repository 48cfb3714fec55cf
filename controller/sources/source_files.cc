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

// The folder's hash goes into the lock, so it must not depend on the lock.
bool IsLockOrBundle(const std::string& path) {
  return (path.ends_with(".bundle") && !IsFolder(path)) ||
         (path.ends_with(".lock") && StrContains(ReadFile(path).value_or(""), "\"lock_version\""));
}

bool HoldsCertificateAndKey(const std::string& folder) {
  return Exists(folder + Credentials::kAuthorityFile) && Exists(folder + Credentials::kKeyFile);
}

// A file of variables, the state folder, or what `gpuform cert issue` has written.
bool MayHoldSecrets(const std::string& path) {
  const auto is_named = [&](auto& pattern) { return GlobMatches(pattern, BaseName(path)); };
  return Any(Split("*.env .env.* .envrc .netrc", " "), is_named) ||
         (Exists(path + "/format") && HoldsCertificateAndKey(path + "/tls")) ||
         (BaseName(Parent(path)) == "certs" && HoldsCertificateAndKey(path));
}

// Whether `path` is or lies in a Python package below `top`.
bool IsInPackage(const std::string& top, std::string path) {
  for (; path.size() > top.size(); path = Parent(path)) {
    if (Exists(path + "/__init__.py")) return true;
  }
  return false;
}

// Generated code and compiled modules are ignored by git, and yet belong in the wheel.
bool MayBeGeneratedCode(const std::string& top, const std::string& path) {
  const bool is_module = Parent(path) != top && (path.ends_with(".py") || path.ends_with(".so"));
  return !BaseName(path).starts_with('.') && (is_module || IsInPackage(top, path));
}

bool IsInCheckout(const std::string& folder) {
  for (std::string one = RealPath(folder).value_or("/"); one != "/"; one = Parent(one)) {
    if (Exists(one + "/.git/HEAD") || (Exists(one + "/.git") && !IsFolder(one + "/.git")))
      return true;
  }
  return false;
}

// The files and folders that git ignores in `folder`. They may be secret, so git must answer.
StatusOr<std::set<std::string>> IgnoredByGit(const std::string& folder) {
  std::set<std::string> paths;
  if (!IsInCheckout(folder)) return paths;
  StatusOr<std::string> listed = FindProgram("git", Environment("PATH"));
  if (listed.ok()) {
    listed = RunOrFail({.arguments = {*listed, "-C", folder, "ls-files", "-z", "--others",
                                      "--ignored", "--exclude-standard", "--directory"},
                        .environment = InheritedEnvironment()});
  }
  if (!listed.ok())
    return Error(listed.status()).In(Format("cannot tell what git ignores in {}", folder));
  for (const std::string& path : Split(*listed, {"\0", 1}))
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

StatusOr<Strings> SourceFiles(const std::string& folder) {
  ASSIGN_OR_RETURN(const std::set<std::string> ignored, IgnoredByGit(folder));
  const auto is_left_out = [&](const std::string& path) {
    const bool is_inventory = BaseName(path) == "inventory.yaml" && !IsInPackage(folder, path);
    return (ignored.contains(path) && !MayBeGeneratedCode(folder, path)) || is_inventory ||
           IsLockOrBundle(path) || MayHoldSecrets(path);
  };
  Strings files;
  RETURN_IF_ERROR(AddSourceFiles(folder, "", is_left_out, files));
  return files;
}

}  // namespace gpuform::controller
