#include "agent/drift/folder_watch.h"

#include <dirent.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <memory>

#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr uint32_t kComeAndGo = IN_CREATE | IN_DELETE | IN_MOVE;
constexpr uint32_t kNames = kComeAndGo | IN_ATTRIB;
// A write through a mapping shows only when the file is closed.
constexpr uint32_t kContent = IN_MODIFY | IN_CLOSE_WRITE;
// So that an endless stream of events cannot keep the caller from its other work.
constexpr int kMaxReads = 64;

// What an environment's scan leaves out.
bool IsIncidental(const watch::Target& target, const std::string& name) {
  return !target.environment().empty() &&
         (name == "__pycache__" || name == ".lock" || name == ".git");
}

// It follows no link, and stats nothing where the file system gives the kinds.
Strings Subfolders(const std::string& folder) {
  Strings names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string name = entry->d_name;
    const bool is_folder = entry->d_type == DT_UNKNOWN
                               ? IsFolder(folder + "/" + name) && !ReadLink(folder + "/" + name)
                               : entry->d_type == DT_DIR;
    if (is_folder && name != "." && name != "..") names.push_back(name);
  }
  return names;
}

}  // namespace

bool FolderWatch::Arm(std::vector<watch::Target> targets) {
  targets_ = std::move(targets);
  trouble_.clear();
  if (!inotify_.valid()) inotify_ = Fd(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  if (!inotify_.valid()) {
    trouble_ = MessageOf(SystemError("inotify cannot be used (see fs.inotify.max_user_instances)"));
    return false;
  }
  const auto old = std::exchange(interests_, {});
  for (size_t i = 0; i < targets_.size(); ++i) {
    const std::string& folder = targets_[i].folder();
    // Both as it is spelled and as it really is.
    for (const std::string& way : {folder, RealPath(folder).value_or(folder)}) {
      for (std::string path = way; path != Parent(path); path = Parent(path))
        Add(Parent(path), kNames, {i, BaseName(path), true});
    }
    AddFolder(i, folder);
  }
  for (const auto& [watch, interests] : old) {
    if (!interests_.contains(watch)) inotify_rm_watch(fd(), watch);
  }
  return Any(interests_, [&](auto& one) { return !old.contains(one.first); });
}

bool FolderWatch::Add(const std::string& folder, uint32_t mask, const Interest& interest) {
  const int watch =
      inotify_add_watch(fd(), folder.c_str(), mask | IN_MASK_ADD | IN_ONLYDIR | IN_EXCL_UNLINK);
  if (watch < 0) {
    // The folder above tells when a missing one comes.
    if (errno == ENOENT || errno == ENOTDIR) return false;
    trouble_ = errno == ENOSPC
                   ? "the kernel has no inotify watches left (raise fs.inotify.max_user_watches)"
                   : Printable(MessageOf(SystemError("cannot watch {}", folder)));
    return false;
  }
  if (!interests_.contains(watch) && interests_.size() >= max_watches_) {
    inotify_rm_watch(fd(), watch);
    trouble_ =
        Format("the stack needs more than {} inotify watches (raise --max-watches)", max_watches_);
    return false;
  }
  std::vector<Interest>& interests = interests_[watch];
  if (!Contains(interests, interest)) interests.push_back(interest);
  return true;
}

void FolderWatch::AddFolder(size_t index, const std::string& folder) {
  const watch::Target& target = targets_[index];
  if (!Add(folder, kNames | (target.names_only() ? 0 : kContent), {index, folder}) ||
      !target.names().empty())
    return;
  for (const std::string& name : Subfolders(folder)) {
    if (!IsIncidental(target, name)) AddFolder(index, folder + "/" + name);
  }
}

bool FolderWatch::Read(const std::function<void(const Hit&)>& on_hit) {
  std::array<char, 16384> buffer{};
  bool is_whole = true;
  for (int reads = 0; reads < kMaxReads && inotify_.valid(); ++reads) {
    const ssize_t got = read(fd(), buffer.data(), buffer.size());
    if (got <= 0) break;
    for (size_t at = 0; at < static_cast<size_t>(got);) {
      inotify_event event;
      std::memcpy(&event, &buffer[at], sizeof event);
      at += sizeof event;
      is_whole &= (event.mask & IN_Q_OVERFLOW) == 0;
      Dispatch(event.wd, event.mask, event.len == 0 ? "" : &buffer[at], on_hit);
      at += event.len;
    }
  }
  return is_whole;
}

void FolderWatch::Dispatch(int watch, uint32_t mask, const std::string& name,
                           const std::function<void(const Hit&)>& on_hit) {
  const auto found = interests_.find(watch);
  if (found == interests_.end()) return;
  const bool is_gone = (mask & (IN_IGNORED | IN_UNMOUNT)) != 0;
  // A copy, since a new folder may add to them.
  for (const Interest& interest : std::vector(found->second)) {
    const watch::Target& target = targets_[interest.target];
    if (is_gone || interest.is_above) {
      if (is_gone || (name == interest.text && (mask & kNames) != 0)) on_hit({target});
      continue;
    }
    const bool is_named = target.names().empty() ||
                          Any(target.names(), [&](auto& one) { return GlobMatches(one, name); });
    if (name.empty() || !is_named || IsIncidental(target, name) ||
        (target.names_only() && (mask & kNames) == 0))
      continue;
    if (target.names().empty() && (mask & IN_ISDIR) != 0 && (mask & (IN_CREATE | IN_MOVED_TO)) != 0)
      AddFolder(interest.target, interest.text + "/" + name);
    on_hit({target, (mask & (kComeAndGo | IN_MODIFY)) != 0});
  }
  if ((mask & IN_IGNORED) != 0) interests_.erase(watch);
}

}  // namespace gpuform::agent
