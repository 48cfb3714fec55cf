// Separates the files that one program made in a folder from everyone else's, and moves or deletes
// only the ones that it is given.
//
// Users may rename or link anything below these folders meanwhile, so nothing that writes here
// follows a link. No move or deletion is synced: a caller must end its work with SyncFileSystem.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// Who made a file.
enum class FileOrigin {
  // The program in question, such as gpuform or a compiler.
  kOwn,
  kOther,
  // A folder is classified by its contents. A file, such as bytecode, goes with its folder.
  kUndecided,
};

// Each path is relative to the root. A folder whose contents are all of one kind is listed in place
// of them.
struct ClassifiedFiles {
  Strings own;
  Strings other;
  Strings undecided;
};

// Walks `root`, and asks `origin_of` about each relative path. A missing `root` counts as empty.
StatusOr<ClassifiedFiles> ClassifyFiles(
    const std::string& root,
    const std::function<FileOrigin(const std::string&, const struct stat&)>& origin_of);

// Makes `folder` with the owner and mode of the folder `like`, unless it is there. Safe to repeat.
Status MakeFolderLike(const std::string& folder, const std::string& like);

// Renames each of `paths` below `from` to the same path below `to`, and makes the folders on the
// way. Folders that exist on both sides are merged. A path that is missing, or would replace a
// file, is skipped. So it is safe to repeat after a failure.
Status MoveFiles(const std::string& from, const std::string& to, const Strings& paths);
// Deletes each of `paths` below `root`, with all that it holds. A missing one is skipped.
Status RemoveFiles(const std::string& root, const Strings& paths);

// For an undo of moves. Flushes the file system of `folder` before `undo`, and after it even if it
// fails. Otherwise a power cut could keep a move in only one of its two folders.
Status RunBetweenSyncs(const std::string& folder, const std::function<Status()>& undo);

}  // namespace gpuform::agent
