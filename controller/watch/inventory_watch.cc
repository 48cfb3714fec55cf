#include "controller/watch/inventory_watch.h"

#include <sys/stat.h>

#include <set>

#include "common/folder.h"

namespace gpuform::controller {
namespace {

// In milliseconds.
constexpr int64_t kPollInventoryEvery = 1000;
constexpr int64_t kInventorySettlesIn = 2000;
constexpr int64_t kRereadInventoryAfter = 60000;

// Describes a file, or the files below a folder, with links followed. `folders` are those that have
// been listed, which stops a loop of links.
void AddStamps(const std::string& path, std::set<std::pair<dev_t, ino_t>>& folders,
               std::string& stamps) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return;
  if (!S_ISDIR(file.st_mode)) {
    // The time of the last change also shows an edit that kept the size and set the mtime back.
    stamps += Format("{} {} {} {}.{}\n", path, file.st_ino, file.st_size, file.st_ctim.tv_sec,
                     file.st_ctim.tv_nsec);
    return;
  }
  if (!folders.emplace(file.st_dev, file.st_ino).second) return;
  for (const std::string& name : ListFolder(path).value_or(Strings())) {
    // An inventory's reader passes over these too: .git, and an editor's own files.
    if (name.starts_with('.') || name.ends_with('~')) continue;
    AddStamps(Format("{}/{}", path, name), folders, stamps);
  }
}

}  // namespace

InventoryWatch::InventoryWatch(std::string path, std::function<Hosts()> load)
    : path_(std::move(path)), load_(std::move(load)), stamp_(Stamp()) {}

size_t InventoryWatch::Stamp() const {
  std::set<std::pair<dev_t, ino_t>> folders;
  std::string stamps;
  AddStamps(path_, folders, stamps);
  if (!IsFolder(path_)) {
    AddStamps(Parent(path_) + "/group_vars", folders, stamps);
    AddStamps(Parent(path_) + "/host_vars", folders, stamps);
  }
  return std::hash<std::string>()(stamps);
}

std::optional<InventoryWatch::Hosts> InventoryWatch::Poll(int64_t now) {
  if (now < poll_at_) return std::nullopt;
  poll_at_ = now + kPollInventoryEvery;
  const auto has_changed = [&] {
    const size_t stamp = Stamp();
    if (std::exchange(stamp_, stamp) == stamp) return false;
    load_at_ = now + kInventorySettlesIn;
    return true;
  };
  if (has_changed() || !load_at_ || now < *load_at_) return std::nullopt;
  load_at_.reset();
  Hosts hosts = load_();
  // A read that raced with a writer may have seen half of the change.
  if (has_changed()) return std::nullopt;
  return hosts;
}

void InventoryWatch::RetryLater(int64_t now) { load_at_ = now + kRereadInventoryAfter; }

}  // namespace gpuform::controller
