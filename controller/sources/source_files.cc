#include "controller/sources/source_files.h"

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

// A .env file, an inventory, the state folder, or what `gpuform cert issue` has written.
bool MayHoldSecrets(const std::string& path, bool is_at_top) {
  const std::string name = BaseName(path);
  if (name == ".env" || name.starts_with(".env.") || name == ".netrc") return true;
  return (is_at_top && name == "inventory.yaml") ||
         (Exists(path + "/format") && HoldsCertificateAndKey(path + "/tls")) ||
         (BaseName(Parent(path)) == "certs" && HoldsCertificateAndKey(path));
}

Status AddSourceFiles(const std::string& folder, const std::string& below, Strings& files) {
  ASSIGN_OR_RETURN(const Strings names, ListFolder(folder + "/" + below));
  for (const std::string& name : names) {
    const std::string path = Format("{}/{}{}", folder, below, name);
    if (IsBuildOutputOrCache(path, below.empty()) || IsLockOrBundle(path) ||
        MayHoldSecrets(path, below.empty())) {
      continue;
    }
    if (ReadLink(path) || !IsFolder(path)) {
      files.push_back(below + name);
    } else {
      RETURN_IF_ERROR(AddSourceFiles(folder, below + name + "/", files));
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Strings> SourceFiles(const std::string& folder) {
  Strings files;
  RETURN_IF_ERROR(AddSourceFiles(folder, "", files));
  return files;
}

}  // namespace gpuform::controller
