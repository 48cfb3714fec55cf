#include "agent/inspect/local_files.h"

#include "agent/host/file_classifier.h"
#include "agent/inspect/environment_record.h"
#include "agent/inspect/environment_scan.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Whether one of `trees` has the same file. A rebuilt toolkit takes over what users added to the
// old one: a file as a hard link, and a link as a copy.
bool IsAlsoIn(const Strings& trees, const std::string& root, const std::string& path,
              const struct stat& info) {
  return Any(trees, [&](const std::string& other) {
    const std::string counterpart = other + "/" + path;
    if (S_ISLNK(info.st_mode)) return ReadLink(counterpart) == ReadLink(root + "/" + path);
    struct stat theirs{};
    return info.st_nlink > 1 && lstat(counterpart.c_str(), &theirs) == 0 &&
           theirs.st_ino == info.st_ino;
  });
}

// Whether `path` is an empty folder that a user made, as for a service to write in. The folders of
// the venv's own structure do not count.
bool IsUsersEmptyFolder(const std::string& root, const std::string& path) {
  const bool is_structure = path == "bin" || path == "lib" || path == "include" ||
                            (path.starts_with("lib/python") && Split(path, "/").size() == 2);
  return !is_structure && BaseName(path) != "__pycache__" &&
         ListFolder(root + "/" + path).value_or(Strings()).empty();
}

}  // namespace

std::string ForwardingTarget(const std::string& environment, const std::string& path) {
  return environment + "/./" + path;
}

bool IsForwardingLink(const std::string& root, const std::string& path) {
  return ReadLink(root + "/" + path).value_or("").ends_with(ForwardingTarget("", path));
}

StatusOr<Strings> FindLocalFiles(const stored::Tree& tree, const Strings& being_removed) {
  const std::string& root = tree.folder();
  // A record with only a folder is what remains of a tree that could not be deleted.
  if (!IsFolder(root) || (tree.parts().empty() && !tree.has_environment())) return Strings();
  auto listed = tree.has_environment() ? LoadFileList(tree) : tree;
  if (!listed) return ListFolder(root);
  ASSIGN_OR_RETURN(const TreeScan scan, ScanTree(*listed, false));
  std::set<std::string> local(scan.extras.begin(), scan.extras.end());
  for (const Damage& damage : scan.damage) {
    if (damage.is_replaced) local.insert(damage.path);
  }
  std::erase_if(local,
                [&](auto& path) { return IsByProduct(path) || IsForwardingLink(root, path); });
  if (local.empty()) return Strings();

  Strings staying;
  for (const std::string& name : ListFolder(Parent(root)).value_or(Strings())) {
    const std::string other = Parent(root) + "/" + name;
    if (other != root && !Contains(being_removed, other) && !name.starts_with('.'))
      staying.push_back(other);
  }
  const auto maker_of = [&](const std::string& path, const struct stat& info) {
    if (S_ISDIR(info.st_mode) || IsByProduct(path)) return FileOrigin::kUndecided;
    return local.contains(path) && !IsAlsoIn(staying, root, path, info) ? FileOrigin::kOther
                                                                        : FileOrigin::kOwn;
  };
  ASSIGN_OR_RETURN(ClassifiedFiles sorted, ClassifyFiles(root, maker_of));
  return std::move(sorted.other);
}

StatusOr<Strings> FindFilesToCarry(const stored::Tree& environment) {
  const std::string& root = environment.folder();
  const auto listed = ReadFileList(environment);
  Strings records = Glob(root + "/lib/*/site-packages/*.dist-info/RECORD");
  for (std::string& record : records) record.erase(0, root.size() + 1);
  std::set<std::string> installed;
  if (listed) {
    for (const v1::File& file : listed->contents().files()) {
      if (!IsInSitePackages(file.path()) || file.path().ends_with("/RECORD"))
        installed.insert(file.path());
    }
  }
  std::erase_if(records, [&](auto& record) { return installed.contains(record); });
  installed.merge(FilesOfAddedPackages(root, records));
  const auto maker_of = [&](const std::string& path, const struct stat& info) {
    if (IsInSitePackages(path) || installed.contains(path) ||
        (IsByProduct(path) && Parent(path) == "."))
      return FileOrigin::kOwn;
    if (IsForwardingLink(root, path) || (!listed && IsCreatedByVenv(path))) return FileOrigin::kOwn;
    if (!S_ISDIR(info.st_mode))
      return IsByProduct(path) ? FileOrigin::kUndecided : FileOrigin::kOther;
    return IsUsersEmptyFolder(root, path) ? FileOrigin::kOther : FileOrigin::kUndecided;
  };
  ASSIGN_OR_RETURN(ClassifiedFiles sorted, ClassifyFiles(root, maker_of));
  return std::move(sorted.other);
}

}  // namespace gpuform::agent
