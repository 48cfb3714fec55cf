#include "agent/host/safe_path.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "absl/strings/cord.h"
#include "absl/strings/str_replace.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr int kMaxLinksFollowed = 40;

bool IsTrusted(uid_t uid) { return uid == 0 || uid == geteuid(); }

// Walks a path by descriptors, one name at a time, so that nothing can be swapped between being
// checked and being used.
class PathWalker {
 public:
  // Stops at the end of `path`, or at the first name that is not there.
  static StatusOr<PathWalker> To(const std::string& path) {
    PathWalker walker;
    walker.rest_ = Split(path, "/");
    RETURN_IF_ERROR(walker.StartAtRoot());
    for (int links = 0; !walker.rest_.empty();) {
      Fd next = walker.OpenNext();
      if (!next.valid() && (errno == ENOENT || errno == ENOTDIR)) break;
      struct stat info{};
      if (!next.valid() || fstat(next.get(), &info) != 0)
        return SystemError("cannot examine {}", walker.NextPath());
      if (!S_ISLNK(info.st_mode)) {
        walker.Enter(std::move(next), info);
      } else if (++links > kMaxLinksFollowed) {
        return ErrnoError(ELOOP, "cannot follow " + path);
      } else {
        RETURN_IF_ERROR(walker.Follow(next, info));
      }
      walker.AcceptUserLinks();
    }
    if (Contains(walker.rest_, "..")) return ErrnoError(ENOENT, "cannot follow " + path);
    RETURN_IF_ERROR(walker.CheckUserLinks());
    return walker;
  }

  // Makes the folders that are missing.
  Status MakeMissingFolders() {
    while (!rest_.empty()) {
      if (mkdirat(fd_.get(), rest_.front().c_str(), 0755) != 0 && errno != EEXIST)
        return SystemError("cannot make the folder {}", NextPath());
      RETURN_IF_ERROR(WithRealPath(SyncFolder(Pinned())));
      Fd next = OpenNext();
      struct stat info{};
      if (!next.valid() || fstat(next.get(), &info) != 0 || !S_ISDIR(info.st_mode))
        return Refused("{} was replaced while gpuform was creating it", NextPath())
            .Id(FindingId::kPathLink);
      Enter(std::move(next), info);
    }
    return OkStatus();
  }

  bool has_arrived() const { return rest_.empty(); }
  // Whether anyone but root can write a folder on the way.
  bool is_exposed() const { return exposed_; }
  // Falls back to the plain path in a chroot without /proc, such as an image that is being built.
  // No other user is at work there.
  std::string Pinned() const {
    if (!ReadLink("/proc/self")) return path_.empty() ? "/" : path_;
    return Format("/proc/self/fd/{}", fd_.get());
  }

  std::string Destination() const {
    return "/" + Join(Split(path_ + "/" + Join(rest_, "/"), "/"), "/");
  }

  // The same error, with the real name in place of the pinned one.
  Status WithRealPath(const Status& status) const {
    if (status.ok()) return status;
    Status renamed(status.code(), absl::StrReplaceAll(status.message(), {{Pinned(), path_}}));
    status.ForEachPayload(
        [&](absl::string_view key, const absl::Cord& value) { renamed.SetPayload(key, value); });
    return renamed;
  }

 private:
  // A link that a user controls, and that has not yet led to anything which that user owns.
  struct UserLink {
    std::string link;
    uid_t uid = 0;
    // How many names are left once its target has been walked.
    size_t names_after = 0;
  };

  std::string NextPath() const { return path_ + "/" + rest_.front(); }

  // Accepts each link whose target has been walked, and has led to something that its user owns.
  void AcceptUserLinks() {
    std::erase_if(user_links_, [&](const UserLink& one) {
      return rest_.size() <= one.names_after && here_.st_uid == one.uid;
    });
  }

  // At the end of the walk, refuses any link that has not been accepted.
  Status CheckUserLinks() const {
    for (const UserLink& user_link : user_links_) {
      // The link dangles, but inside the user's own folder.
      if (here_.st_uid == user_link.uid) continue;
      return Refused("the user {} controls the link {}, and it leads to {}, which is not theirs",
                     user_link.uid, Printable(user_link.link), Printable(Destination()))
          .Id(FindingId::kPathLink)
          .Fix(
              "Root does not follow such a link. Ask that user why it is there, and have it lead "
              "to a folder of theirs; or name the real path in the playbook, if you mean it.");
    }
    return OkStatus();
  }

  Status StartAtRoot() {
    ASSIGN_OR_RETURN(fd_, OpenFile("/", O_PATH | O_DIRECTORY));
    path_.clear();
    if (fstat(fd_.get(), &here_) != 0) return SystemError("cannot examine /");
    return OkStatus();
  }

  Fd OpenNext() const {
    constexpr int kFlags = O_PATH | O_NOFOLLOW | O_CLOEXEC;
    // With O_PATH, only O_DIRECTORY triggers an automount.
    const int folder = openat(fd_.get(), rest_.front().c_str(), kFlags | O_DIRECTORY);
    return Fd(folder >= 0 ? folder : openat(fd_.get(), rest_.front().c_str(), kFlags));
  }

  void Enter(Fd next, const struct stat& info) {
    if (rest_.front() == "..") {
      path_.resize(path_.empty() ? 0 : path_.rfind('/'));
    } else if (rest_.front() != ".") {
      path_ = NextPath();
    }
    rest_.erase(rest_.begin());
    fd_ = std::move(next);
    here_ = info;
    exposed_ |= !IsTrusted(info.st_uid) || (info.st_mode & (S_IWGRP | S_IWOTH)) != 0;
  }

  Status Follow(const Fd& link, const struct stat& info) {
    std::array<char, PATH_MAX> buffer{};
    const ssize_t size = readlinkat(link.get(), "", buffer.data(), buffer.size());
    if (size < 0) return SystemError("cannot read the link {}", NextPath());
    // A folder's owner can rename any link in it, and so controls even root's.
    const uid_t uid = IsTrusted(info.st_uid) ? here_.st_uid : info.st_uid;
    if (!IsTrusted(uid)) user_links_.push_back({NextPath(), uid, rest_.size() - 1});
    const Strings names = Split({buffer.data(), static_cast<size_t>(size)}, "/");
    rest_.insert(rest_.erase(rest_.begin()), names.begin(), names.end());
    return buffer[0] == '/' ? StartAtRoot() : OkStatus();
  }

  Fd fd_;
  struct stat here_{};
  // The path of `fd_`. Empty at the root.
  std::string path_;
  // The names that are still to be walked.
  Strings rest_;
  std::vector<UserLink> user_links_;
  bool exposed_ = false;
};

}  // namespace

StatusOr<std::string> ResolveSafely(const std::string& path) {
  ASSIGN_OR_RETURN(const PathWalker walker, PathWalker::To(path));
  return walker.Destination();
}

StatusOr<std::string> ResolveParentSafely(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string folder, ResolveSafely(Parent(path)));
  return Format("{}/{}", folder == "/" ? "" : folder, BaseName(path));
}

bool IsUnsafeLinkError(const Status& status) { return IdOf(status) == FindingId::kPathLink; }

Status InPinnedFolder(const std::string& folder, IfMissing if_missing,
                      const std::function<Status(const std::string&)>& act) {
  ASSIGN_OR_RETURN(PathWalker walker, PathWalker::To(folder));
  if (!walker.is_exposed()) return act(folder);
  if (!walker.has_arrived() && if_missing == IfMissing::kSkip) return OkStatus();
  RETURN_IF_ERROR(walker.MakeMissingFolders());
  return walker.WithRealPath(act(walker.Pinned()));
}

StatusOr<std::string> ReadFileSafely(const std::string& path, size_t limit) {
  ASSIGN_OR_RETURN(const PathWalker walker, PathWalker::To(path));
  if (!walker.has_arrived()) return ErrnoError(ENOENT, "cannot open " + path);
  if (!walker.is_exposed()) return ReadFile(path, limit);
  StatusOr<std::string> content = ReadFile(walker.Pinned(), limit);
  if (!content.ok()) return walker.WithRealPath(content.status());
  return content;
}

}  // namespace gpuform::agent
