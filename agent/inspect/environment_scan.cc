#include "agent/inspect/environment_scan.h"

#include <unordered_map>

#include "agent/host/file_system.h"
#include "agent/inspect/bytecode.h"
#include "agent/inspect/environment_record.h"
#include "agent/inspect/verified_stamps.h"
#include "agent/inspect/writable_folders.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// What a mark says of a .pyc file that is not as it was built.
constexpr char kLoadable[] = "loadable";

using std::chrono::nanoseconds;

nanoseconds TimeOf(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

// Digests the inodes that `walk` visits. What is in __pycache__ goes to `bytecode` instead.
std::string Fingerprint(const WritableFolders& writable,
                        const std::function<Status(const Visitor&)>& walk,
                        const Visitor& bytecode) {
  Sha256 digest;
  const Status walked = walk([&](const std::string& path, const struct stat& info) {
    if (writable.Holds(path)) {
      digest.AddField(path);
      return false;
    }
    if (!IsListed(path)) return StrContains(path, "__pycache__") && bytecode(path, info);
    // A folder's times change when bytecode is written.
    digest.AddField(path + std::to_string(S_ISDIR(info.st_mode) ? info.st_mode : Stamp(info)));
    return true;
  });
  digest.AddField(MessageOf(walked));
  return digest.Finish();
}

bool SkipBytecode(const std::string& /*path*/, const struct stat& /*info*/) { return false; }

// For TreeScan::has_unlisted.
bool HasUnlistedInPackages(const TreeListing& listing, const WritableFolders& writable) {
  bool found = false;
  // The folder that was visited last, until something in it is.
  std::string empty;
  const Status walked = listing.Walk([&](const std::string& path, const struct stat& info) {
    if (!IsInSitePackages(path)) return path == "lib" || Parent(path) == "lib";
    if (StrContains(path, "__pycache__")) return false;
    found |= path.ends_with("/.git") || (!empty.empty() && !IsWithin(path, empty));
    empty = S_ISDIR(info.st_mode) && !writable.Holds(path) ? path : "";
    return true;
  });
  return found || !empty.empty() || !walked.ok();
}

// Takes the contents and the stamps out of `list`.
stored::Tree AsTree(const std::string& folder, stored::FileList& list) {
  stored::Tree tree;
  tree.set_folder(folder);
  stored::Tree::Part& part = *tree.add_parts();
  part.mutable_contents()->Swap(list.mutable_contents());
  part.mutable_stamps()->Swap(list.mutable_stamps());
  return tree;
}

// Scans one environment. Call Run once.
class EnvironmentScanner {
 public:
  EnvironmentScanner(const stored::Tree& tree, bool hash_all)
      : tree_(tree),
        record_(tree.environment()),
        hash_all_(hash_all),
        writable_(tree.folder()),
        listing_(tree.folder(), [&](const std::string& folder) {
          return BaseName(folder) != ".git" && !writable_.Holds(folder);
        }) {}

  StatusOr<TreeScan> Run() && {
    // The list is the last file that the build writes, so its time marks the end of the build.
    struct stat list{};
    lstat(Format("{}/{}", tree_.folder(), kListFile).c_str(), &list);
    built_at_ = TimeOf(list.st_mtim);
    const std::string fingerprint = Fingerprint(
        writable_, [&](const Visitor& visit) { return listing_.Walk(visit); },
        [&](auto& path, auto& info) { return CollectBytecode(path, info); });
    scan_.files = record_.files();
    scan_.has_unlisted = HasUnlistedInPackages(listing_, writable_);
    const bool is_as_built = fingerprint == record_.fingerprint() && bytecode_.empty();
    const uint64_t whole = MarkOf(0, record_.list_sha256() + fingerprint + touched_.Finish());
    if (hash_all_ || (!is_as_built && !IsFirstMark(tree_.folder(), whole)))
      RETURN_IF_ERROR(CompareWithList(whole));
    // With no drift, keep the recorded fingerprint. Otherwise every line that a service logs in the
    // environment would invalidate the cached checks of its imports.
    scan_.fingerprint = (HasDrift() ? fingerprint : record_.fingerprint()) + rewritten_.Finish();
    return std::move(scan_);
  }

 private:
  bool HasDrift() const { return !scan_.damage.empty() || !scan_.extras.empty(); }

  bool CollectBytecode(const std::string& path, const struct stat& info) {
    if (!S_ISREG(info.st_mode) || !path.ends_with(".pyc") || !IsInSitePackages(path)) return true;
    if (TimeOf(info.st_ctim) <= built_at_ && !hash_all_) return true;
    bytecode_.emplace_back(path, Stamp(info));
    touched_.AddField(std::to_string(Stamp(info)));
    // A new hard link changes only the ctime, and nothing about an import.
    if (TimeOf(info.st_mtim) > built_at_)
      rewritten_.AddField(Format("{} {}", path, TimeOf(info.st_mtim).count()));
    return true;
  }

  // The slow path of a scan. `whole` is the mark that spares the next scan from taking it.
  Status CompareWithList(uint64_t whole) {
    auto list = ReadFileList(tree_);
    if (!list) {
      scan_.damage.push_back(
          {IsFolder(tree_.folder()) ? kListFile : tree_.folder(), "is missing or damaged"});
      return OkStatus();
    }
    const VerifiedStamps verified(tree_.folder());
    RETURN_IF_ERROR(CompareFiles(AsTree(tree_.folder(), *list), verified));
    CheckBytecode(*list, verified);
    if (!HasDrift()) marks_.insert(marks_.begin(), whole);
    verified.Save(std::move(marks_));
    return OkStatus();
  }

  Status CompareFiles(stored::Tree listed, const VerifiedStamps& verified) {
    ASSIGN_OR_RETURN(TreeScan found, ScanTree(listed, hash_all_, listing_, verified));
    const std::set<std::string> installed = FilesOfAddedPackages(tree_.folder(), found.extras);
    std::erase_if(found.damage, [&](const Damage& one) { return writable_.Holds(one.path); });
    std::erase_if(found.extras, [&](const std::string& path) {
      return !IsListed(path) || writable_.Holds(path) ||
             (!IsInSitePackages(path) && !installed.contains(path));
    });
    scan_.damage = std::move(found.damage);
    scan_.extras = std::move(found.extras);
    // The scan has left each intact file's present stamp here.
    const stored::Tree::Part& part = listed.parts(0);
    for (int i = 0; i < part.stamps_size(); ++i)
      marks_.push_back(MarkOf(part.stamps(i), part.contents().files(i).sha256()));
    return OkStatus();
  }

  void CheckBytecode(const stored::FileList& list, const VerifiedStamps& verified) {
    std::unordered_map<std::string_view, std::string_view> hash_of;
    for (const v1::File& file : list.bytecode()) hash_of.emplace(file.path(), file.sha256());
    std::map<std::string, uint64_t> in_doubt;
    for (const auto& [path, stamp] : bytecode_) {
      const uint64_t as_built = MarkOf(stamp, hash_of[path]);
      const uint64_t loadable = MarkOf(stamp, kLoadable);
      if ((!hash_all_ && verified.Has(as_built)) ||
          Sha256OfFile(tree_.folder() + "/" + path).value_or("?") == hash_of[path]) {
        marks_.push_back(as_built);
      } else if (!hash_all_ && verified.Has(loadable)) {
        marks_.push_back(loadable);
      } else {
        in_doubt.emplace(path, loadable);
      }
    }
    const Strings broken = FindBrokenBytecode(tree_.folder(), KeysOf(in_doubt));
    for (const std::string& path : broken)
      scan_.damage.push_back({Printable(path), "cannot be loaded"});
    // Only the first few broken files are named, and a damaged interpreter tries none.
    if (HasDrift()) return;
    for (const auto& [path, mark] : in_doubt) marks_.push_back(mark);
  }

  const stored::Tree& tree_;
  const stored::Tree::Environment& record_;
  const bool hash_all_;
  nanoseconds built_at_{};
  // The .pyc files to check, with their stamps, and a digest of those.
  std::vector<std::pair<std::string, uint64_t>> bytecode_;
  Sha256 touched_;
  // A digest of those that have been written since the build.
  Sha256 rewritten_;
  std::vector<uint64_t> marks_;
  TreeScan scan_;
  const WritableFolders writable_;
  const TreeListing listing_;
};

}  // namespace

bool IsListed(const std::string& path) {
  return path != kListFile && path != kStampsFile && !StrContains(path, "__pycache__") &&
         BaseName(path) != ".git";
}

bool IsInSitePackages(const std::string& path) {
  constexpr std::string_view kLib = "lib/";
  const size_t slash = path.find('/', kLib.size());
  return path.starts_with(kLib) && slash != std::string::npos &&
         IsWithin(std::string_view(path).substr(slash + 1), "site-packages");
}

bool IsByProduct(const std::string& path) {
  // uv and pip lock an environment even to read it.
  return path == kListFile || path == kStampsFile || path == ".lock" ||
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
  const auto walk = [&](const Visitor& visit) { return Walk(folder, visit); };
  return Fingerprint(WritableFolders(folder), walk, SkipBytecode);
}

std::string FingerprintOf(const std::string& folder, const TreeListing& listing) {
  const auto walk = [&](const Visitor& visit) { return listing.Walk(visit); };
  return Fingerprint(WritableFolders(folder), walk, SkipBytecode);
}

StatusOr<TreeScan> ScanEnvironment(const stored::Tree& tree, bool hash_all) {
  return EnvironmentScanner(tree, hash_all).Run();
}

std::optional<stored::Tree> LoadFileList(const stored::Tree& tree) {
  auto list = ReadFileList(tree);
  if (!list) return std::nullopt;
  stored::Tree listed = AsTree(tree.folder(), *list);
  stored::Tree::Part& part = *listed.mutable_parts(0);
  const VerifiedStamps verified(tree.folder());
  for (int i = 0; i < std::min(part.contents().files_size(), part.stamps_size()); ++i) {
    const v1::File& file = part.contents().files(i);
    struct stat info{};
    if (file.link().empty() && lstat((tree.folder() + "/" + file.path()).c_str(), &info) == 0 &&
        verified.Has(MarkOf(Stamp(info), file.sha256())))
      part.set_stamps(i, Stamp(info));
  }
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
