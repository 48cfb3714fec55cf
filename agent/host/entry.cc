#include "agent/host/entry.h"

#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/alternatives.h"
#include "agent/host/log.h"
#include "agent/host/safe_path.h"
#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using stored::Entry;

constexpr off_t kMaxRecordedFileBytes = 64 << 10;

// Removes a file, a link or an empty folder. A folder with something in it stays.
Status RemoveEntry(const std::string& path) {
  const bool is_folder = IsFolder(path) && !ReadLink(path);
  if ((is_folder ? rmdir(path.c_str()) : unlink(path.c_str())) == 0)
    return SyncFolder(Parent(path));
  if (errno == ENOENT || errno == ENOTEMPTY) return OkStatus();
  return SystemError("cannot remove {}", path);
}

std::string TemporaryLinkOf(const std::string& path) {
  return Format("{}/.{}.gpuform-new", Parent(path), BaseName(path));
}

// Removes the temporary files that an interrupted step, or its undo, left beside the path.
Status RemoveLeftovers(const stored::Step& step) {
  Strings paths;
  if (step.before().has_file() || step.after().has_file())
    paths = AbandonedFiles(Parent(step.path()), BaseName(step.path()));
  if (Exists(TemporaryLinkOf(step.path()))) paths.push_back(TemporaryLinkOf(step.path()));
  for (const std::string& path : paths) RETURN_IF_ERROR(RemoveTree(path));
  return OkStatus();
}

Status WriteLinkEntry(const std::string& path, const std::string& target) {
  const std::string temporary = TemporaryLinkOf(path);
  unlink(temporary.c_str());
  if (symlink(target.c_str(), temporary.c_str()) != 0) {
    return SystemError("cannot make the link {}", path);
  }
  Status renamed = Rename(temporary, path);
  if (!renamed.ok()) unlink(temporary.c_str());
  return renamed;
}

Status WriteFileEntry(const std::string& path, const Entry::File& wanted) {
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(path, wanted.mode()));
  RETURN_IF_ERROR(file.Write(wanted.content()));
  if (fchown(file.fd(), wanted.uid(), wanted.gid()) != 0) {
    return SystemError("cannot set the owner of {}", path);
  }
  return file.Commit();
}

Status ReplaceEntry(const std::string& path, const Entry& from, const Entry& to) {
  if (to.has_alternative()) return SetAlternative(path, from.alternative(), to.alternative());
  if (from.has_kept_at() && !Exists(from.kept_at()) && Exists(path)) {
    RETURN_IF_ERROR(Rename(path, from.kept_at()));
  }
  if (IsAbsent(to)) return RemoveEntry(path);
  RETURN_IF_ERROR(MakeFolders(Parent(path)));
  if (to.has_kept_at()) {
    if (!Exists(to.kept_at())) return OkStatus();
    RETURN_IF_ERROR(RemoveEntry(path));
    return Rename(to.kept_at(), path);
  }
  if (from.has_folder() || to.has_folder()) RETURN_IF_ERROR(RemoveEntry(path));
  if (to.has_folder()) return MakeFolders(path);
  return to.has_link() ? WriteLinkEntry(path, to.link()) : WriteFileEntry(path, to.file());
}

// Calls `act` with the step's paths rewritten to go through InPinnedFolder, so that a user cannot
// redirect the write by swapping a folder for a link.
Status WithPinnedStep(const stored::Step& step, const Entry& wanted,
                      const std::function<Status(const stored::Step&)>& act) {
  if (IsAlternativesRecord(step.path())) return act(step);
  const std::string folder = Parent(step.path());
  const IfMissing if_missing = IsAbsent(wanted) ? IfMissing::kSkip : IfMissing::kMake;
  return InPinnedFolder(folder, if_missing, [&](const std::string& pinned) {
    if (pinned == folder) return act(step);
    stored::Step pinned_step = step;
    pinned_step.set_path(pinned + "/" + BaseName(step.path()));
    for (Entry* entry : {pinned_step.mutable_before(), pinned_step.mutable_after()}) {
      if (entry->has_kept_at() && Parent(entry->kept_at()) == folder)
        entry->set_kept_at(pinned + "/" + BaseName(entry->kept_at()));
    }
    return act(pinned_step);
  });
}

Status UndoPinnedStep(const stored::Step& step) {
  Status result = RemoveLeftovers(step);
  ASSIGN_OR_RETURN(const Entry now, ReadEntry(step.path()));
  if (SameEntry(now, step.before())) return result;
  // A choice among alternatives takes two commands, so it can be half made.
  const bool is_own_work = IsAbsent(now) || SameEntry(now, step.after()) ||
                           step.after().has_kept_at() || now.has_alternative();
  if (is_own_work) result.Update(ReplaceEntry(step.path(), step.after(), step.before()));
  return result;
}

}  // namespace

Entry LinkEntry(const std::string& target) {
  Entry entry;
  entry.set_link(target);
  return entry;
}

Entry FileEntry(const std::string& content, mode_t mode) {
  Entry entry;
  entry.mutable_file()->set_content(content);
  entry.mutable_file()->set_mode(mode);
  entry.mutable_file()->set_uid(geteuid());
  entry.mutable_file()->set_gid(getegid());
  return entry;
}

Entry FolderEntry() {
  Entry entry;
  entry.set_folder(true);
  return entry;
}

bool SameEntry(const Entry& a, const Entry& b) {
  return a.SerializeAsString() == b.SerializeAsString();
}

StatusOr<Entry> ReadEntry(const std::string& path) {
  struct stat info{};
  Entry entry;
  if (lstat(path.c_str(), &info) != 0) {
    if (errno == ENOENT || errno == ENOTDIR) return entry;
    return SystemError("cannot examine {}", path);
  }
  if (IsAlternativesRecord(path)) {
    ASSIGN_OR_RETURN(*entry.mutable_alternative(), ReadAlternative(path));
    return entry;
  }
  if (S_ISDIR(info.st_mode)) return FolderEntry();
  if (const auto target = ReadLink(path)) return LinkEntry(*target);
  if (!S_ISREG(info.st_mode) || info.st_size > kMaxRecordedFileBytes) {
    entry.set_kept_at("");
    return entry;
  }
  Entry::File& file = *entry.mutable_file();
  ASSIGN_OR_RETURN(*file.mutable_content(), ReadFile(path));
  file.set_mode(info.st_mode & 07777);
  file.set_uid(info.st_uid);
  file.set_gid(info.st_gid);
  return entry;
}

Status TakeStep(const stored::Step& step) {
  return WithPinnedStep(step, step.after(), [](const stored::Step& pinned_step) {
    return ReplaceEntry(pinned_step.path(), pinned_step.before(), pinned_step.after());
  });
}

Status UndoStep(const stored::Step& step) {
  Status undone = WithPinnedStep(step, step.before(), UndoPinnedStep);
  if (!IsUnsafeLinkError(undone)) return undone;
  // A user must not be able to block the whole undo by planting a link.
  LogWarning(Format("{} stays as it is: {}", step.path(), MessageOf(undone)));
  return OkStatus();
}

}  // namespace gpuform::agent
