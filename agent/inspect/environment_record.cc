#include "agent/inspect/environment_record.h"

#include <unistd.h>

#include "agent/host/file_system.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/verified_stamps.h"
#include "common/folder.h"
#include "common/parallel.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// Makes the list of one tree. Call Run once.
class FileLister {
 public:
  FileLister(const std::string& root, const BuildFacts& facts) : root_(root), facts_(facts) {}

  StatusOr<stored::FileList> Run(const TreeListing& listing) && {
    RETURN_IF_ERROR(HashUnknownFiles(listing));
    Status result;
    RETURN_IF_ERROR(listing.Walk([&](const std::string& name, const struct stat& info) {
      if (S_ISDIR(info.st_mode)) return true;
      if (IsListed(name)) {
        result.Update(AddFile(name, info));
      } else if (name.ends_with(".pyc") && S_ISREG(info.st_mode)) {
        AddBytecode(name, info);
      }
      return true;
    }));
    RETURN_IF_ERROR(result);
    for (const BuildFacts::Wheel& wheel : facts_.wheels) AddWheel(wheel);
    list_.set_interpreter(facts_.interpreter);
    SaveMarks(root_, marks_);
    return std::move(list_);
  }

 private:
  bool IsKnown(const std::string& name, const struct stat& info) const {
    const auto known = facts_.files.find(name);
    return known != facts_.files.end() && known->second.stamp == Stamp(info);
  }

  // These are mostly new bytecode: thousands of small files, which may have left the page cache.
  Status HashUnknownFiles(const TreeListing& listing) {
    constexpr size_t kMaxHashers = 8;
    Strings names;
    RETURN_IF_ERROR(listing.Walk([&](const std::string& name, const struct stat& info) {
      if (!S_ISDIR(info.st_mode) && !S_ISLNK(info.st_mode) && !IsKnown(name, info)) {
        names.push_back(name);
        hashes_.try_emplace(name);
      }
      return true;
    }));
    InParallel(names.size(), ProcessorsUpTo(kMaxHashers),
               [&](size_t i) { hashes_.at(names[i]) = Sha256OfFile(root_ + "/" + names[i]); });
    return OkStatus();
  }

  StatusOr<v1::File> Describe(const std::string& name, const struct stat& info) {
    const auto known = facts_.files.find(name);
    v1::File file;
    if (IsKnown(name, info)) {
      file = known->second.file;
    } else {
      file.set_path(name);
      file.set_size(info.st_size);
      file.set_executable((info.st_mode & 0100) != 0);
      ASSIGN_OR_RETURN(*file.mutable_sha256(), hashes_.at(name));
    }
    // A shared file can be edited through the live tree at any time.
    if (known != facts_.files.end() && known->second.file.sha256() != file.sha256()) {
      return Failed("something changed {} while its environment was being built", name)
          .Id(FindingId::kPythonInstall)
          .Fix("Nothing live was touched. Run the command again.");
    }
    marks_.push_back(MarkOf(Stamp(info), file.sha256()));
    return file;
  }

  Status AddFile(const std::string& name, const struct stat& info) {
    index_[name] = list_.contents().files_size();
    v1::File& file = *list_.mutable_contents()->add_files();
    list_.add_stamps(S_ISLNK(info.st_mode) ? 0 : Stamp(info));
    if (S_ISLNK(info.st_mode)) {
      file.set_path(name);
      file.set_link(ReadLink(root_ + "/" + name).value_or(""));
      return OkStatus();
    }
    ASSIGN_OR_RETURN(file, Describe(name, info));
    return OkStatus();
  }

  // Python does without bytecode, so a file that is in doubt is only deleted.
  void AddBytecode(const std::string& name, const struct stat& info) {
    if (auto file = Describe(name, info); file.ok()) {
      *list_.add_bytecode() = *std::move(file);
    } else {
      unlink((root_ + "/" + name).c_str());
    }
  }

  void AddWheel(const BuildFacts::Wheel& wheel) {
    stored::FileList::Wheel& listed = *list_.add_wheels();
    listed.set_sha256(wheel.sha256);
    for (const v1::File& file : wheel.files) {
      const auto index = index_.find(file.path());
      const v1::File* there =
          index == index_.end() ? nullptr : &list_.contents().files(index->second);
      if (there != nullptr && there->sha256() == file.sha256() &&
          there->executable() == file.executable()) {
        listed.add_files(index->second);
      } else {
        *listed.add_others() = file;
      }
    }
  }

  const std::string& root_;
  const BuildFacts& facts_;
  stored::FileList list_;
  // For each path, its index in the list's `contents`.
  std::unordered_map<std::string, int> index_;
  // Of the files that `facts_` does not have as they now are.
  std::unordered_map<std::string, StatusOr<std::string>> hashes_;
  std::vector<uint64_t> marks_;
};

}  // namespace

Status RecordEnvironment(stored::Tree& tree, const BuildFacts& facts) {
  stored::Tree::Environment& record = *tree.mutable_environment();
  // The inodes are read before any file is hashed, so the next scan notices a later edit.
  const TreeListing listing(tree.folder(), [](auto& folder) { return BaseName(folder) != ".git"; });
  record.set_fingerprint(FingerprintOf(tree.folder(), listing));
  ASSIGN_OR_RETURN(const stored::FileList list, FileLister(tree.folder(), facts).Run(listing));
  const std::string bytes = list.SerializeAsString();
  record.set_list_sha256(Sha256Of(bytes));
  record.set_files(list.contents().files_size());
  return WriteFileAtomically(Format("{}/{}", tree.folder(), kListFile), bytes);
}

std::optional<stored::FileList> ReadFileList(const stored::Tree& tree) {
  stored::FileList list;
  const std::string bytes = ReadFile(Format("{}/{}", tree.folder(), kListFile)).value_or("");
  if (Sha256Of(bytes) != tree.environment().list_sha256() || !list.ParseFromString(bytes))
    return std::nullopt;
  return list;
}

void SaveMarksOf(const std::string& folder, const KnownFiles& files) {
  std::vector<uint64_t> marks;
  marks.reserve(files.size());
  for (const auto& [path, known] : files) marks.push_back(MarkOf(known.stamp, known.file.sha256()));
  SaveMarks(folder, marks);
}

}  // namespace gpuform::agent
