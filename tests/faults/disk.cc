#include "tests/faults/disk.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <set>

#include "common/folder.h"
#include "tests/faults/kernel.h"
#include "tests/faults/must.h"

namespace gpuform::agent::faults {
namespace {

// Only the program is larger, and of that only the size is kept.
constexpr uint64_t kLargestKept = 200 << 10;

size_t VolumeOf(const std::string& path) {
  return std::ranges::find_if(kVolumes, [&](auto* top) { return IsWithin(path, top); }) -
         kVolumes.begin();
}

File Sealed(File file) {
  const size_t content = file.content ? std::hash<std::string>()(*file.content) : 0;
  file.digest = Mix(Mix(Mix(content, file.size), file.mode), file.owner);
  return file;
}

// What is known of an inode without a sync of its own: that it is there, and a link's target.
File AsSynced(const Synced& synced, File file) {
  if (const auto kept = synced.inodes.find(file.id); kept != synced.inodes.end())
    return kept->second;
  if (!S_ISREG(file.mode)) return file;
  file.size = 0;
  file.content = std::make_shared<const std::string>();
  return Sealed(file);
}

void AddSynced(const Synced& synced, const std::string& path, const File& file, Files& files) {
  files[path] = AsSynced(synced, file);
  const auto listing = synced.listings.find(file.id);
  if (listing == synced.listings.end()) return;
  for (const auto& [name, below] : listing->second)
    AddSynced(synced, path + "/" + name, below, files);
}

Synced AllOf(const Files& files) {
  Synced synced;
  for (const auto& [path, file] : files) {
    synced.inodes[file.id] = file;
    if (const auto folder = files.find(Parent(path)); folder != files.end())
      synced.listings[folder->second.id][BaseName(path)] = file;
  }
  return synced;
}

void Make(const std::string& path, const File& file) {
  bool made = true;
  if (S_ISDIR(file.mode)) {
    made = mkdir(path.c_str(), file.mode) == 0 || errno == EEXIST;
  } else if (S_ISLNK(file.mode)) {
    made = symlink(file.content->c_str(), path.c_str()) == 0;
  } else {
    const Fd fd = Must(OpenFile(path, O_WRONLY | O_CREAT | O_EXCL, file.mode));
    if (file.content) Must(WriteAll(fd.get(), *file.content, path));
    if (!file.content) made = ftruncate(fd.get(), static_cast<off_t>(file.size)) == 0;
  }
  Require(made && (file.owner == 0 || lchown(path.c_str(), file.owner, file.owner) == 0),
          "restore " + path);
}

}  // namespace

size_t Mix(size_t digest, size_t more) {
  // Not by xor, under which any two equal digests would cancel.
  digest = (digest * 0xff51afd7ed558ccd + more) * 0x9e3779b97f4a7c15 + 1;
  return digest ^ (digest >> 29);
}

std::string Steady(const std::string& path) {
  // mkdtemp ends the name of a scratch folder with six characters.
  constexpr std::string_view kScratch = "/driver-scratch/gpuform-";
  if (const size_t start = path.find(kScratch); start != std::string::npos)
    return std::string(path).erase(start + kScratch.size(), 6);
  const size_t mark = path.rfind(".partial-");
  return mark == std::string::npos ? path : path.substr(0, mark) + ".partial";
}

size_t DigestOf(const Files& files) {
  size_t digest = 0;
  for (const auto& [path, file] : files)
    digest = Mix(Mix(digest, std::hash<std::string>()(Steady(path))), file.digest);
  return digest;
}

std::shared_ptr<const Volume> Volume::AtRest(Files files) {
  Volume volume = {.synced = AllOf(files), .worst = files};
  volume.files = std::move(files);
  return std::make_shared<const Volume>(std::move(volume));
}

bool OutlastsPowerCut(const std::string& path) {
  return path == kVolumes[kRun] || path == kBootCount || IsWithin(path, "/run/systemd");
}

std::vector<Disk> AfterPowerCut(const Disk& disk) {
  Files run = disk[kRun]->files;
  std::erase_if(run, [](const auto& one) { return !OutlastsPowerCut(one.first); });
  std::vector<Disk> disks = {disk};
  disks[0][kRun] = Volume::AtRest(run);
  for (size_t i = kRun + 1; i < disk.size(); ++i) {
    const Volume& volume = *disk[i];
    if (DigestOf(volume.files) == DigestOf(volume.worst)) continue;
    Files names_only = volume.files;
    for (auto& [path, file] : names_only) file = AsSynced(volume.synced, file);
    std::vector<Disk> more;
    std::set<size_t> seen;
    for (const Files* fate :
         std::array<const Files*, 3>{&volume.files, &names_only, &volume.worst}) {
      if (!seen.insert(DigestOf(*fate)).second) continue;
      const auto after = Volume::AtRest(*fate);
      for (const Disk& one : disks) more.emplace_back(one)[i] = after;
    }
    disks = std::move(more);
  }
  return disks;
}

bool Drive::Holds(const std::string& path) { return VolumeOf(path) < kVolumes.size(); }

bool Drive::IsPoint(const Call& call) {
  return !IsWithin(call.path, kKernel) && call.path != kBootCount && !Exists(kBetweenBoots);
}

void Drive::Restore(const Disk& disk) {
  ids_.clear();
  for (size_t i = 0; i < disk.size(); ++i) {
    for (const std::string& name : Must(ListFolder(kVolumes[i]))) {
      if (const std::string path = Format("{}/{}", kVolumes[i], name); path != kProgramInOpt)
        Must(RemoveTree(path));
    }
    std::map<uint64_t, const char*> first_names;
    for (const auto& [path, file] : disk[i]->files) {
      if (const auto [first, is_new] = first_names.emplace(file.id, path.c_str()); !is_new) {
        Require(link(first->second, path.c_str()) == 0, "restore " + path);
        continue;
      }
      Make(path, file);
      struct stat info{};
      Require(lstat(path.c_str(), &info) == 0, "examine " + path);
      ids_[{info.st_dev, info.st_ino}] = file.id;
    }
    synced_[i] = disk[i]->synced;
  }
  // The agent archives DKMS's builds with their times, and equal disks must give equal archives.
  for (const auto& [path, file] : disk.back()->files) {
    constexpr std::array<timespec, 2> kEpoch{};
    if (IsWithin(path, "/var/lib/dkms")) utimensat(AT_FDCWD, path.c_str(), kEpoch.data(), 0);
  }
  last_ = disk;
  touched_ = {};
}

// Its mode is 0 if it has gone: several threads may be at work.
File Drive::Read(const std::string& path, bool with_data) {
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0) return {};
  File file = {.id = ids_.try_emplace({info.st_dev, info.st_ino}, next_id_++).first->second,
               .mode = info.st_mode,
               .owner = info.st_uid};
  if (S_ISDIR(file.mode) || (S_ISREG(file.mode) && !with_data)) return Sealed(file);
  file.size = info.st_size;
  if (file.size <= kLargestKept) {
    file.content = std::make_shared<const std::string>(
        S_ISLNK(file.mode) ? ReadLink(path).value_or("") : ReadFile(path).value_or(""));
    file.size = file.content->size();
  }
  return Sealed(file);
}

void Drive::ReadBelow(const std::string& path, Files& files) {
  const File file = Read(path, true);
  if (file.mode == 0 || path == kProgramInOpt) return;
  files[path] = file;
  if (!S_ISDIR(file.mode)) return;
  for (const std::string& name : ListFolder(path).value_or(Strings()))
    ReadBelow(path + "/" + name, files);
}

void Drive::Note(const Call& call) {
  const size_t volume = VolumeOf(call.path);
  touched_[volume] = true;
  if (!keeps_promises_) return;
  if (call.kind == Call::Kind::kSyncAll) {
    Files files;
    ReadBelow(kVolumes[volume], files);
    synced_[volume] = AllOf(files);
  } else if (call.kind == Call::Kind::kSync) {
    const File file = Read(call.path, true);
    synced_[volume].inodes[file.id] = file;
    if (!S_ISDIR(file.mode)) return;
    Files& listing = synced_[volume].listings[file.id] = {};
    for (const std::string& name : Must(ListFolder(call.path))) {
      if (const std::string path = call.path + "/" + name; path != kProgramInOpt)
        listing[name] = Read(path, false);
    }
  }
}

Disk Drive::Capture() {
  for (size_t i = 0; i < last_.size(); ++i) {
    if (!std::exchange(touched_[i], false)) continue;
    Volume volume = {.synced = synced_[i]};
    ReadBelow(kVolumes[i], volume.files);
    AddSynced(volume.synced, kVolumes[i], volume.files.at(kVolumes[i]), volume.worst);
    if (i == kRun) volume.worst = volume.files;
    last_[i] = std::make_shared<const Volume>(std::move(volume));
  }
  return last_;
}

Disk Drive::CaptureAll() {
  touched_.fill(true);
  return Capture();
}

}  // namespace gpuform::agent::faults
