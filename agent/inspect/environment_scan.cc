#include "agent/inspect/environment_scan.h"

#include "agent/host/file_system.h"
#include "agent/inspect/bytecode.h"
#include "agent/inspect/writable_folders.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

constexpr char kListFile[] = ".gpuform-files";

// Whether `path` is neither listed nor part of the fingerprint.
bool IsLeftOut(const std::string& path) {
  return path == kListFile || StrContains(path, "__pycache__") || BaseName(path) == ".git";
}

using std::chrono::nanoseconds;

nanoseconds TimeOf(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

// Digests the inodes below `folder`. What is in __pycache__ goes to `bytecode` instead.
std::string Fingerprint(const std::string& folder, const Visitor& bytecode) {
  Sha256 digest;
  const WritableFolders writable(folder);
  const Status walked = Walk(folder, [&](const std::string& path, const struct stat& info) {
    if (writable.Holds(path)) {
      digest.AddField(path);
      return false;
    }
    if (IsLeftOut(path)) return StrContains(path, "__pycache__") && bytecode(path, info);
    // A folder's times change when bytecode is written.
    digest.AddField(path + std::to_string(S_ISDIR(info.st_mode) ? info.st_mode : Stamp(info)));
    return true;
  });
  digest.AddField(MessageOf(walked));
  return digest.Finish();
}

// The slow path of a scan: fills in the damage and the extras from the list of files.
Status CompareWithList(const stored::Tree& tree, bool hash_all, TreeScan& scan) {
  auto listed = LoadFileList(tree);
  if (!listed) {
    scan.damage.push_back(
        {IsFolder(tree.folder()) ? kListFile : tree.folder(), "is missing or damaged"});
    return OkStatus();
  }
  ASSIGN_OR_RETURN(TreeScan whole, ScanTree(*listed, hash_all));
  const std::set<std::string> installed = FilesOfAddedPackages(tree.folder(), whole.extras);
  const WritableFolders writable(tree.folder());
  std::erase_if(whole.damage, [&](const Damage& one) { return writable.Holds(one.path); });
  std::erase_if(whole.extras, [&](const std::string& path) {
    return IsLeftOut(path) || writable.Holds(path) ||
           (!IsInSitePackages(path) && !installed.contains(path));
  });
  scan.damage = std::move(whole.damage);
  scan.extras = std::move(whole.extras);
  // With no drift, keep the recorded fingerprint. Otherwise every line that a service logs in the
  // environment would invalidate the cached checks of its imports.
  if (scan.damage.empty() && scan.extras.empty())
    scan.fingerprint = tree.environment().fingerprint();
  return OkStatus();
}

}  // namespace

bool IsInSitePackages(const std::string& path) {
  const Strings parts = Split(path, "/");
  return parts.size() > 2 && parts[0] == "lib" && parts[2] == "site-packages";
}

bool IsByProduct(const std::string& path) {
  // uv and pip lock an environment even to read it.
  return path == kListFile || path == ".lock" ||
         (BaseName(Parent(path)) == "__pycache__" && StrContains(BaseName(path), ".pyc"));
}

bool IsCreatedByVenv(const std::string& path) {
  static const Strings kPatterns = Split(
      "lib64 pyvenv.cfg CACHEDIR.TAG .gitignore bin/python* bin/pydoc* bin/*ctivate* "
      "bin/__pycache__ "
      "bin/*thon share/python-wheels .python .gpuform-writable",
      " ");
  return Any(kPatterns, [&](auto& pattern) { return GlobMatches(pattern, path); });
}

std::set<std::string> FilesOfAddedPackages(const std::string& root, const Strings& extras) {
  // RECORD's paths are relative to lib/pythonX.Y/site-packages.
  constexpr std::string_view kToTop = "../../../";
  std::set<std::string> files;
  for (const std::string& extra : extras) {
    if (!IsInSitePackages(extra) || !extra.ends_with(".dist-info/RECORD")) continue;
    for (const std::string& line : Split(ReadFile(root + "/" + extra).value_or(""), "\r\n")) {
      if (line.starts_with(kToTop))
        files.insert(line.substr(kToTop.size(), line.find(',') - kToTop.size()));
    }
  }
  return files;
}

std::string FingerprintOf(const std::string& folder) {
  return Fingerprint(folder, [](auto&, auto&) { return false; });
}

Status RecordEnvironment(stored::Tree& tree) {
  stored::Tree::Part list;
  Status result;
  RETURN_IF_ERROR(Walk(tree.folder(), [&](const std::string& name, const struct stat& info) {
    const std::string path = tree.folder() + "/" + name;
    const bool executable = (info.st_mode & 0100) != 0;
    const mode_t mode = executable ? 0755 : 0644;
    // A wheel can ask for any mode.
    if (!S_ISLNK(info.st_mode) && (info.st_mode & 07777) != mode && chmod(path.c_str(), mode) != 0)
      result.Update(SystemError("cannot set the mode of {}", path));
    if (S_ISDIR(info.st_mode) || IsLeftOut(name)) return !IsLeftOut(name);
    v1::File& file = *list.mutable_contents()->add_files();
    file.set_path(name);
    file.set_link(ReadLink(path).value_or(""));
    list.add_stamps(file.link().empty() ? StampOf(path) : 0);
    if (!file.link().empty()) return true;
    const auto hash = Sha256OfFile(path);
    result.Update(hash.status());
    file.set_sha256(hash.value_or(""));
    file.set_size(info.st_size);
    file.set_executable(executable);
    return true;
  }));
  RETURN_IF_ERROR(result);
  const std::string bytes = list.SerializeAsString();
  RETURN_IF_ERROR(WriteFileAtomically(Format("{}/{}", tree.folder(), kListFile), bytes));
  stored::Tree::Environment& record = *tree.mutable_environment();
  record.set_list_sha256(Sha256Of(bytes));
  record.set_files(list.contents().files_size());
  record.set_fingerprint(FingerprintOf(tree.folder()));
  return OkStatus();
}

StatusOr<TreeScan> ScanEnvironment(const stored::Tree& tree, bool hash_all) {
  const stored::Tree::Environment& record = tree.environment();
  // The list is the last file that the build writes, so its time marks the end of the build.
  struct stat list{};
  lstat(Format("{}/{}", tree.folder(), kListFile).c_str(), &list);
  Strings bytecode_to_check;
  Sha256 touched;
  const auto collect_bytecode = [&](const std::string& path, const struct stat& info) {
    if (!S_ISREG(info.st_mode) || !path.ends_with(".pyc") || !IsInSitePackages(path)) return true;
    const bool is_touched = TimeOf(info.st_ctim) > TimeOf(list.st_mtim);
    if (is_touched) touched.AddField(std::to_string(Stamp(info)));
    if (is_touched || hash_all) bytecode_to_check.push_back(path);
    return true;
  };
  TreeScan scan = {.fingerprint = Fingerprint(tree.folder(), collect_bytecode),
                   .files = record.files()};
  if (hash_all || scan.fingerprint != record.fingerprint())
    RETURN_IF_ERROR(CompareWithList(tree, hash_all, scan));
  for (const std::string& path : FindBrokenBytecode(tree.folder(), bytecode_to_check))
    scan.damage.push_back({Printable(path), "cannot be loaded"});
  scan.fingerprint += touched.Finish();
  return scan;
}

std::optional<stored::Tree> LoadFileList(const stored::Tree& tree) {
  stored::Tree listed;
  listed.set_folder(tree.folder());
  const std::string bytes = ReadFile(Format("{}/{}", tree.folder(), kListFile)).value_or("");
  if (Sha256Of(bytes) != tree.environment().list_sha256() ||
      !listed.add_parts()->ParseFromString(bytes))
    return std::nullopt;
  return listed;
}

void TouchDamagedFiles(const stored::Tree& tree, const TreeScan& scan) {
  if (scan.damage.empty()) return;
  std::set<std::string> seen;
  for (const Damage& one : ScanEnvironment(tree, false).value_or(scan).damage)
    seen.insert(one.path);
  for (const Damage& one : scan.damage) {
    if (seen.contains(one.path)) continue;
    const auto file = OpenRegularFile(tree.folder() + "/" + one.path);
    struct stat info{};
    if (file.ok() && fstat(file->get(), &info) == 0) fchmod(file->get(), info.st_mode & 07777);
  }
}

std::string DescribeDrift(const TreeScan& scan) {
  Strings parts;
  if (!scan.damage.empty()) parts.push_back(DescribeDamage(scan.damage));
  if (!scan.extras.empty()) parts.push_back("added by hand: " + JoinSome(scan.extras));
  return Printable(Join(parts, "; "));
}

}  // namespace gpuform::agent
