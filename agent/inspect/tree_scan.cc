#include "agent/inspect/tree_scan.h"

#include <unistd.h>

#include <unordered_map>

#include "agent/host/file_system.h"
#include "common/folder.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

std::string AccessFault(const struct stat& info, mode_t mode) {
  if ((info.st_mode & 0777) != mode) {
    return Format("has mode {:o}, not {:o}", info.st_mode & 0777, mode);
  }
  return info.st_uid == geteuid() ? "" : Format("belongs to user {}", info.st_uid);
}

// Empty if the file's content is as recorded.
std::string ContentFault(const std::string& path, const v1::File& file, const struct stat& info) {
  if (!file.link().empty()) {
    return ReadLink(path) == file.link() ? "" : "is no longer a link to " + file.link();
  }
  if (!S_ISREG(info.st_mode)) return "is no longer a regular file";
  if (static_cast<uint64_t>(info.st_size) != file.size()) {
    return Format("has {} bytes, not {}", info.st_size, file.size());
  }
  const auto hash = Sha256OfFile(path);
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

bool IsKnownAs(const v1::File& file, uint64_t stamp, const FilesByStamp& known) {
  const auto twin = known.find(stamp);
  return twin != known.end() && twin->second->sha256() == file.sha256() &&
         twin->second->link() == file.link() && twin->second->executable() == file.executable();
}

}  // namespace

StatusOr<TreeScan> ScanTree(stored::Tree& tree, bool hash_all,
                            const std::vector<stored::Tree>& others) {
  TreeScan scan;
  struct Found {
    struct stat info;
    bool recorded = false;
  };
  std::unordered_map<std::string, Found> found;
  Sha256 fingerprint;
  const auto visit = [&](const std::string& path, const struct stat& info) {
    fingerprint.AddField(path);
    fingerprint.AddField(std::to_string(Stamp(info)));
    if (!S_ISDIR(info.st_mode)) {
      found.emplace(path, Found{info});
    } else if ((info.st_mode & 0057) != 0055 && HoldsRecordedFiles(tree, path)) {
      scan.damage.push_back({Printable(path), AccessFault(info, 0755)});
    }
    return true;
  };
  struct stat top{};
  if (lstat(tree.folder().c_str(), &top) == 0 && S_ISDIR(top.st_mode)) {
    visit(".", top);
    RETURN_IF_ERROR(Walk(tree.folder(), visit));
  }
  scan.fingerprint = fingerprint.Finish();

  std::optional<FilesByStamp> known;
  for (int index = 0; index < tree.parts_size(); ++index) {
    stored::Tree::Part& part = *tree.mutable_parts(index);
    part.mutable_stamps()->Resize(part.contents().files_size(), 0);
    for (int i = 0; i < part.contents().files_size(); ++i, ++scan.files) {
      const v1::File& file = part.contents().files(i);
      const auto there = found.find(file.path());
      if (there == found.end()) {
        scan.damage.push_back({file.path(), "is missing", index});
        continue;
      }
      there->second.recorded = true;
      uint64_t stamp = Stamp(there->second.info);
      if (!hash_all && stamp == part.stamps(i)) continue;
      if (!known) known = hash_all ? FilesByStamp() : HashedFiles(others);
      std::string fault;
      bool is_replaced = false;
      if (const struct stat& info = there->second.info; !IsKnownAs(file, stamp, *known)) {
        fault = ContentFault(tree.folder() + "/" + file.path(), file, info);
        is_replaced = !fault.empty() && info.st_size > 0;
        if (fault.empty() && file.link().empty())
          fault = AccessFault(info, file.executable() ? 0755 : 0644);
      }
      if (!fault.empty()) {
        scan.damage.push_back({file.path(), fault, index, is_replaced});
        stamp = 0;  // So that later scans see it too, though its inode has not changed.
      }
      scan.restamped |= stamp != part.stamps(i);
      part.set_stamps(i, stamp);
    }
  }
  for (const auto& [path, file] : found) {
    if (!file.recorded) scan.extras.push_back(path);
  }
  std::sort(scan.extras.begin(), scan.extras.end());
  return scan;
}

std::string DescribeDamage(const std::vector<Damage>& damage) {
  Strings sentences;
  for (const Damage& one : damage) sentences.push_back(one.path + " " + one.how);
  return JoinSome(sentences);
}

}  // namespace gpuform::agent
