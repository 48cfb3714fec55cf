// Tells one maker's files in a folder from everyone else's, and moves or deletes only those.
//
// Users may rename or link anything below these folders meanwhile, so nothing that writes here
// follows a link. No move or deletion is synced: a caller ends its work with SyncFileSystem.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

enum class Maker {
  kOwn,
  kOther,
  // For a folder: its contents decide. A file, such as bytecode, goes with its folder.
  kUndecided,
};

// Each path is relative, and is the highest folder or file that is wholly of its kind.
struct SortedFiles {
  Strings own;
  Strings other;
  Strings undecided;
};

// `maker_of` gets each relative path. A `root` that is missing is empty.
StatusOr<SortedFiles> SortFiles(
    const std::string& root,
    const std::function<Maker(const std::string&, const struct stat&)>& maker_of);

// Makes `folder` with the owner and mode of the folder `like`, unless it is there. Safe to repeat.
Status MakeFolderLike(const std::string& folder, const std::string& like);

// Renames each of `paths` below `from` to the same path below `to`, and makes the folders on the
// way. Folders that both have are merged. What is missing, or would replace a file, is passed over.
Status MoveFiles(const std::string& from, const std::string& to, const Strings& paths);
Status RemoveFiles(const std::string& root, const Strings& paths);

// For an undo of moves. Flushes the file system of `folder` before `undo`, and after it even if it
// fails: else a move could outlast a power cut in only one of its two folders.
Status BetweenSyncs(const std::string& folder, const std::function<Status()>& undo);

}  // namespace gpuform::agent
