#include "agent/resources/shared_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "agent/host/file_system.h"
#include "agent/host/folder_opener.h"
#include "agent/inspect/environment_scan.h"
#include "agent/resources/python.h"
#include "agent/resources/trees.h"
#include "agent/resources/wheel_layout.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/page_cache.h"
#include "common/parallel.h"

namespace gpuform::agent {
namespace {

// Each list takes time to read, and older trees seldom have more to give.
constexpr size_t kMaxDonors = 3;
constexpr size_t kMaxLinkingThreads = 8;
// Neighbours in a list share their folders, so a thread takes many at once.
constexpr size_t kBytecodeFilesPerBatch = 512;

// The environment's live tree, and the newest of its others. Another environment gives nothing,
// since an edit or a chown in one that is for experiments would reach one that serves.
std::vector<const stored::Tree*> LikelyDonors(const NodePlan& plan, const v1::Python& spec) {
  const stored::Tree* live = LiveTree(plan, TreeKeyOf(spec));
  std::vector<const stored::Tree*> donors;
  for (auto tree = plan.trees.all.rbegin(); tree != plan.trees.all.rend(); ++tree) {
    const std::string name = BaseName(tree->folder());
    if (&*tree == live) {
      donors.insert(donors.begin(), &*tree);
    } else if (name.substr(0, name.rfind('-')) == TreeNameOf(spec) && donors.size() < kMaxDonors) {
      donors.push_back(&*tree);
    }
  }
  return donors;
}

bool HasRecordedMetadata(const struct stat& info, const v1::File& file) {
  return S_ISREG(info.st_mode) && (info.st_mode & 07777) == (file.executable() ? 0755 : 0644) &&
         info.st_uid == geteuid() && static_cast<uint64_t>(info.st_size) == file.size();
}

// "a/b.py" for "a/__pycache__/b.cpython-312.pyc".
std::string SourceOfBytecode(const std::string& path) {
  const std::string name = BaseName(path);
  const size_t tag = name.rfind('.', name.rfind('.') - 1);
  return Format("{}/{}.py", Parent(Parent(path)), name.substr(0, tag));
}

// Python uses bytecode only while its header has the time and the size of the source.
bool IsBytecodeOf(const std::string& bytecode, const struct stat& source) {
  std::array<uint32_t, 4> header{};
  const auto file = OpenRegularFile(bytecode);
  return file.ok() && read(file->get(), header.data(), sizeof header) == sizeof header &&
         header[2] == static_cast<uint32_t>(source.st_mtim.tv_sec) &&
         header[3] == static_cast<uint32_t>(source.st_size);
}

}  // namespace

SharedFiles::Donor::Donor(const stored::Tree& record, stored::FileList files)
    : tree(record), list(std::move(files)), writable(record.folder()) {
  index.reserve(list.contents().files_size());
  for (int i = 0; i < list.contents().files_size(); ++i)
    index.emplace(list.contents().files(i).path(), i);
}

SharedFiles::SharedFiles(const NodePlan& plan, const EnvironmentState& environment)
    : environment_(environment), verified_(environment.tree.folder()) {
  for (const std::string& folder : environment.spec.writable())
    writable_.push_back(SiteFolderOf(environment.spec.version()) + "/" + folder);
  const std::string site = SiteFolderOf(environment.spec.version());
  std::vector<const stored::Tree*> trees = LikelyDonors(plan, environment.spec);
  // Under another version of Python, every path differs.
  std::erase_if(trees, [&](const stored::Tree* tree) {
    return !tree->has_environment() || !IsFolder(tree->folder() + "/" + site);
  });
  std::vector<std::optional<stored::FileList>> lists(trees.size());
  InParallel(trees.size(), ProcessorsUpTo(kMaxLinkingThreads),
             [&](size_t i) { lists[i] = ReadFileList(*trees[i]); });
  for (size_t i = 0; i < trees.size(); ++i) {
    if (auto& list = lists[i]) donors_.emplace_back(*trees[i], *std::move(list));
  }
}

std::pair<const SharedFiles::Donor*, const stored::FileList::Wheel*> SharedFiles::FindWheel(
    const std::string& sha256) const {
  for (const Donor& donor : donors_) {
    for (const stored::FileList::Wheel& wheel : donor.list.wheels()) {
      if (wheel.sha256() == sha256) return {&donor, &wheel};
    }
  }
  return {};
}

bool SharedFiles::MayShare(const Donor& donor, const std::string& path) const {
  return !donor.writable.Holds(path) &&
         !Any(writable_, [&](const std::string& folder) { return IsWithin(path, folder); });
}

std::map<std::string, uint64_t> SharedFiles::BytesToUnpack(EnvironmentScans& scans) const {
  std::map<const Donor*, std::set<std::string>> damaged;
  std::map<std::string, uint64_t> bytes_of;
  for (const v1::Wheel& wanted : environment_.spec.wheels()) {
    const auto [donor, wheel] = FindWheel(wanted.sha256());
    if (donor == nullptr) continue;
    if (!damaged.contains(donor)) {
      const StatusOr<TreeScan>& scan = scans.Of(donor->tree);
      if (!scan.ok()) continue;
      std::set<std::string>& paths = damaged[donor];
      for (const Damage& one : scan->damage) paths.insert(one.path);
    }
    uint64_t& bytes = bytes_of[wanted.sha256()];
    // An empty file needs the archive too, so each counts for one byte more.
    for (const v1::File& file : wheel->others()) bytes += file.size() + 1;
    for (const uint32_t index : wheel->files()) {
      const v1::File& file = donor->list.contents().files(static_cast<int>(index));
      if (damaged[donor].contains(file.path()) || !MayShare(*donor, file.path()))
        bytes += file.size() + 1;
    }
  }
  return bytes_of;
}

uint64_t SharedFiles::BytecodeToRecompile() const {
  const std::string interpreter = IdentityOfInterpreter(environment_.spec);
  const auto has_it = [&](const Donor& one) {
    return one.tree.environment().interpreter() == interpreter;
  };
  if (donors_.empty() || Any(donors_, has_it)) return 0;
  uint64_t bytes = 0;
  for (const v1::File& file : donors_.front().list.bytecode()) bytes += file.size();
  return bytes;
}

std::optional<std::vector<v1::File>> SharedFiles::FilesOfWheel(const std::string& sha256) const {
  const auto [donor, wheel] = FindWheel(sha256);
  if (donor == nullptr) return std::nullopt;
  std::vector<v1::File> files(wheel->others().begin(), wheel->others().end());
  for (const uint32_t index : wheel->files())
    files.push_back(donor->list.contents().files(static_cast<int>(index)));
  return files;
}

std::optional<KnownFile> SharedFiles::LinkFrom(const Donor& donor, const v1::File& file,
                                               uint64_t recorded_stamp, int folder,
                                               const std::string& name) const {
  const std::string from = donor.tree.folder() + "/" + file.path();
  struct stat before{};
  if (!MayShare(donor, file.path()) || lstat(from.c_str(), &before) != 0 ||
      !HasRecordedMetadata(before, file))
    return std::nullopt;
  const bool is_intact = Stamp(before) == recorded_stamp ||
                         verified_.Has(MarkOf(Stamp(before), file.sha256())) ||
                         Sha256OfBulkFile(from).value_or("") == file.sha256();
  if (!is_intact || linkat(AT_FDCWD, from.c_str(), folder, name.c_str(), 0) != 0)
    return std::nullopt;
  // The link has changed the inode's ctime. Any other change is someone's edit.
  struct stat after{};
  if (fstatat(folder, name.c_str(), &after, AT_SYMLINK_NOFOLLOW) == 0) {
    before.st_ctim = after.st_ctim;
    if (Stamp(before) == Stamp(after) && before.st_uid == after.st_uid)
      return KnownFile{file, Stamp(after)};
  }
  unlinkat(folder, name.c_str(), 0);
  return std::nullopt;
}

std::optional<KnownFile> SharedFiles::Link(const v1::File& file, int folder,
                                           const std::string& name) const {
  for (const Donor& donor : donors_) {
    const auto index = donor.index.find(file.path());
    if (index == donor.index.end()) continue;
    const v1::File& theirs = donor.list.contents().files(index->second);
    if (file.sha256().empty() || theirs.sha256() != file.sha256() ||
        theirs.executable() != file.executable())
      continue;
    if (auto linked = LinkFrom(donor, file, donor.list.stamps(index->second), folder, name))
      return linked;
  }
  return std::nullopt;
}

bool SharedFiles::ShareWritten(KnownFile& written, int folder) const {
  const std::string name = BaseName(written.file.path());
  const std::string temporary = "." + name + ".shared";
  if (!Link(written.file, folder, temporary)) return false;
  if (renameat(folder, temporary.c_str(), folder, name.c_str()) != 0)
    unlinkat(folder, temporary.c_str(), 0);
  // The rename has changed the ctime once more.
  struct stat info{};
  written.stamp = fstatat(folder, name.c_str(), &info, AT_SYMLINK_NOFOLLOW) == 0 ? Stamp(info) : 0;
  return true;
}

std::optional<KnownFile> SharedFiles::LinkBytecodeFile(const Donor& donor, const v1::File& bytecode,
                                                       const KnownFiles& files,
                                                       FolderOpener& folders) const {
  const std::string source = SourceOfBytecode(bytecode.path());
  const auto ours = files.find(source);
  const auto theirs = donor.index.find(source);
  struct stat info{};
  if (ours == files.end() || theirs == donor.index.end() ||
      ours->second.file.sha256() != donor.list.contents().files(theirs->second).sha256() ||
      lstat((environment_.tree.folder() + "/" + source).c_str(), &info) != 0 ||
      !IsBytecodeOf(donor.tree.folder() + "/" + bytecode.path(), info))
    return std::nullopt;
  const auto folder = folders.ParentOf(bytecode.path());
  if (!folder.ok()) return std::nullopt;
  return LinkFrom(donor, bytecode, 0, *folder, BaseName(bytecode.path()));
}

std::set<std::string> SharedFiles::LinkBytecode(const std::string& interpreter,
                                                KnownFiles& files) const {
  std::set<std::string> sources;
  for (const Donor& donor : donors_) {
    if (donor.list.interpreter() != interpreter) continue;
    std::vector<const v1::File*> wanted;
    for (const v1::File& bytecode : donor.list.bytecode()) {
      if (!files.contains(bytecode.path())) wanted.push_back(&bytecode);
    }
    std::vector<std::optional<KnownFile>> linked(wanted.size());
    const size_t batches = (wanted.size() + kBytecodeFilesPerBatch - 1) / kBytecodeFilesPerBatch;
    InParallel(batches, ProcessorsUpTo(kMaxLinkingThreads), [&](size_t batch) {
      FolderOpener folders(environment_.tree.folder());
      const size_t end = std::min((batch + 1) * kBytecodeFilesPerBatch, wanted.size());
      for (size_t i = batch * kBytecodeFilesPerBatch; i < end; ++i)
        linked[i] = LinkBytecodeFile(donor, *wanted[i], files, folders);
    });
    for (std::optional<KnownFile>& one : linked) {
      if (!one) continue;
      std::string path = one->file.path();
      sources.insert(SourceOfBytecode(path));
      files.emplace(std::move(path), *std::move(one));
    }
  }
  return sources;
}

std::vector<v1::Finding> FindDamageInRestoredEnvironments(const NodePlan& plan) {
  std::vector<v1::Finding> findings;
  for (const v1::Python& spec : plan.snapshot().live_stack.python()) {
    const stored::Tree* tree = LiveTree(plan, TreeKeyOf(spec));
    const auto stays = [&](auto& next) { return next.second == tree->folder(); };
    if (tree == nullptr || Any(plan.next_node.trees(), stays)) continue;
    const auto scan = ScanEnvironment(*tree, false);
    if (!scan.ok() || scan->damage.empty()) continue;
    findings.push_back(MakeFinding(
        v1::Finding::ERROR, FindingId::kDriftPython, spec.path(),
        Format("the environment at {}, to which the node went back, is damaged", spec.path()),
        DescribeDrift(*scan), "Run `gpuform repair` for this host."));
  }
  return findings;
}

}  // namespace gpuform::agent
