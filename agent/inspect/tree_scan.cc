#include "agent/inspect/tree_scan.h"

#include <unistd.h>

#include <unordered_map>

#include "agent/host/file_system.h"
#include "common/folder.h"
#include "common/page_cache.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// How the mode or the owner differs from what gpuform set. Empty if neither does.
std::string AccessFault(const struct stat& info, mode_t mode) {
  if ((info.st_mode & 0777) != mode) {
    return Format("has mode {:o}, not {:o}", info.st_mode & 0777, mode);
  }
  return info.st_uid == geteuid() ? "" : Format("belongs to user {}", info.st_uid);
}

// How the content differs from the record. Empty if it does not.
std::string ContentFault(const std::string& path, const v1::File& file, const struct stat& info) {
  if (!file.link().empty()) {
    return ReadLink(path) == file.link() ? "" : "is no longer a link to " + file.link();
  }
  if (!S_ISREG(info.st_mode)) return "is no longer a regular file";
  if (static_cast<uint64_t>(info.st_size) != file.size()) {
    return Format("has {} bytes, not {}", info.st_size, file.size());
  }
  const auto hash = Sha256OfBulkFile(path);
  if (!hash.ok()) return "cannot be read";
  return *hash == file.sha256() ? "" : "has other content";
}

bool HoldsRecordedFiles(const stored::Tree& tree, const std::string& folder) {
  for (const stored::Tree::Part& part : tree.parts()) {
    for (const v1::File& file : part.contents().files()) {
      if (folder == "." || IsWithin(file.path(), folder)) return true;
    }
  }
  return false;
}

using FilesByStamp = std::unordered_map<uint64_t, const v1::File*>;

FilesByStamp HashedFiles(const std::vector<stored::Tree>& trees) {
  FilesByStamp files;
  for (const stored::Tree& tree : trees) {
    for (const stored::Tree::Part& part : tree.parts()) {
      for (int i = 0; i < std::min(part.stamps_size(), part.contents().files_size()); ++i)
        files.emplace(part.stamps(i), &part.contents().files(i));
    }
  }
  return files;
}

// Whether another tree has verified the same content under `stamp`, so that it needs no hashing.
bool IsKnownAs(const v1::File& file, uint64_t stamp, const FilesByStamp& known) {
  const auto other = known.find(stamp);
  return other != known.end() && other->second->sha256() == file.sha256() &&
         other->second->link() == file.link() && other->second->executable() == file.executable();
}

class TreeScanner {
 public:
  // `marks` may be null.
  TreeScanner(stored::Tree& tree, bool hash_all, const std::vector<stored::Tree>& others,
              const VerifiedStamps* marks)
      : tree_(tree), hash_all_(hash_all), others_(others), marks_(marks) {}

  StatusOr<TreeScan> Run(const std::function<Status(const Visitor&)>& walk) && {
    RETURN_IF_ERROR(StatAll(walk));
    for (int index = 0; index < tree_.parts_size(); ++index) ComparePart(index);
    for (const auto& [path, file] : on_disk_) {
      if (!file.is_recorded) scan_.extras.push_back(path);
    }
    std::sort(scan_.extras.begin(), scan_.extras.end());
    return std::move(scan_);
  }

 private:
  struct DiskFile {
    struct stat info;
    bool is_recorded = false;
  };

  // Fills `on_disk_` and the fingerprint, and checks the modes of folders.
  Status StatAll(const std::function<Status(const Visitor&)>& walk) {
    Sha256 fingerprint;
    const auto visit = [&](const std::string& path, const struct stat& info) {
      fingerprint.AddField(path);
      fingerprint.AddField(std::to_string(Stamp(info)));
      // Everyone must be able to read and enter a folder, and others must not write to it.
      const bool has_folder_mode = (info.st_mode & 0057) == 0055;
      if (!S_ISDIR(info.st_mode)) {
        on_disk_.emplace(path, DiskFile{info});
      } else if (!has_folder_mode && HoldsRecordedFiles(tree_, path)) {
        scan_.damage.push_back({Printable(path), AccessFault(info, 0755)});
      }
      return true;
    };
    struct stat top{};
    if (lstat(tree_.folder().c_str(), &top) == 0 && S_ISDIR(top.st_mode)) {
      visit(".", top);
      RETURN_IF_ERROR(walk(visit));
    }
    scan_.fingerprint = fingerprint.Finish();
    return OkStatus();
  }

  void ComparePart(int index) {
    stored::Tree::Part& part = *tree_.mutable_parts(index);
    part.mutable_stamps()->Resize(part.contents().files_size(), 0);
    for (int i = 0; i < part.contents().files_size(); ++i, ++scan_.files) {
      const v1::File& file = part.contents().files(i);
      const auto found = on_disk_.find(file.path());
      if (found == on_disk_.end()) {
        scan_.damage.push_back(
            {.path = file.path(), .how = "is missing", .part = index, .is_missing = true});
        continue;
      }
      found->second.is_recorded = true;
      uint64_t stamp = Stamp(found->second.info);
      if (!hash_all_ && stamp == part.stamps(i)) continue;
      if (auto damage = FindDamage(file, found->second.info, index)) {
        scan_.damage.push_back(*std::move(damage));
        // No file has this stamp, so later scans examine it again even if its inode is unchanged.
        stamp = 0;
      }
      scan_.restamped |= stamp != part.stamps(i);
      part.set_stamps(i, stamp);
    }
  }

  std::optional<Damage> FindDamage(const v1::File& file, const struct stat& info, int part) {
    if (marks_ != nullptr && !hash_all_ && file.link().empty() &&
        marks_->Has(MarkOf(Stamp(info), file.sha256())))
      return std::nullopt;
    if (!verified_) verified_ = hash_all_ ? FilesByStamp() : HashedFiles(others_);
    if (IsKnownAs(file, Stamp(info), *verified_)) return std::nullopt;
    Damage damage = {file.path(), ContentFault(tree_.folder() + "/" + file.path(), file, info),
                     part};
    if (!damage.how.empty()) {
      damage.is_replaced = info.st_size > 0;
      damage.size_differs = file.link().empty() && S_ISREG(info.st_mode) &&
                            static_cast<uint64_t>(info.st_size) != file.size();
    } else if (file.link().empty()) {
      damage.how = AccessFault(info, file.executable() ? 0755 : 0644);
    }
    if (damage.how.empty()) return std::nullopt;
    return damage;
  }

  stored::Tree& tree_;
  const bool hash_all_;
  const std::vector<stored::Tree>& others_;
  const VerifiedStamps* marks_;
  // Everything but folders, by relative path.
  std::unordered_map<std::string, DiskFile> on_disk_;
  // The files of `others_`. Built on first use, since most scans find no changed stamp.
  std::optional<FilesByStamp> verified_;
  TreeScan scan_;
};

}  // namespace

StatusOr<TreeScan> ScanTree(stored::Tree& tree, bool hash_all,
                            const std::vector<stored::Tree>& others) {
  return TreeScanner(tree, hash_all, others, nullptr).Run([&](const Visitor& visit) {
    return Walk(tree.folder(), visit);
  });
}

StatusOr<TreeScan> ScanTree(stored::Tree& tree, bool hash_all, const TreeListing& listing,
                            const VerifiedStamps& verified) {
  return TreeScanner(tree, hash_all, {}, &verified).Run([&](const Visitor& visit) {
    return listing.Walk(visit);
  });
}

std::string DescribeDamage(const std::vector<Damage>& damage) {
  Strings sentences;
  for (const Damage& one : damage) sentences.push_back(one.path + " " + one.how);
  return JoinSome(sentences);
}

}  // namespace gpuform::agent
