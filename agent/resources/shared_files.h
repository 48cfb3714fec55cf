// Finds the files that a new environment can share with its earlier trees, and hard-links them. A
// file is shared only if it is as its tree recorded it, and no service may write it on either side.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string_view>
#include <unordered_map>

#include "agent/host/folder_opener.h"
#include "agent/inspect/environment_record.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/verified_stamps.h"
#include "agent/inspect/writable_folders.h"
#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// Immutable once made, so safe to share between threads.
class SharedFiles {
 public:
  // For the tree of `environment`, which is yet to be built. Both must outlive it.
  SharedFiles(const NodePlan& plan, const EnvironmentState& environment);

  // For each of the environment's wheels that an earlier tree has, by its SHA-256: how many bytes
  // must be unpacked all the same. One that is not a key must be unpacked whole.
  std::map<std::string, uint64_t> BytesToUnpack(EnvironmentScans& scans) const;
  // About how many bytes of the earlier trees' bytecode another Python may have to compile again.
  uint64_t BytecodeToRecompile() const;

  // The files that the wheel gave when it was last installed. Nothing if no tree tells.
  std::optional<std::vector<v1::File>> FilesOfWheel(const std::string& sha256) const;
  // Links an intact copy of `file` as `name` in the open folder. Returns nothing if no tree has
  // one, or the link cannot be made, as when that name is taken.
  std::optional<KnownFile> Link(const v1::File& file, int folder, const std::string& name) const;
  // Puts such a link in the place of a file that has been written, and says whether there was a
  // copy.
  bool ShareWritten(KnownFile& written, int folder) const;
  // Links the bytecode that `interpreter` has compiled from the shared sources among `files`, and
  // adds it to them. Returns the sources that now have theirs.
  std::set<std::string> LinkBytecode(const std::string& interpreter, KnownFiles& files) const;

 private:
  // An earlier tree, which gives files.
  struct Donor {
    Donor(const stored::Tree& record, stored::FileList files);

    const stored::Tree& tree;
    const stored::FileList list;
    const WritableFolders writable;
    // For each path, its index in the list's `contents`.
    std::unordered_map<std::string_view, int> index;
  };

  std::pair<const Donor*, const stored::FileList::Wheel*> FindWheel(
      const std::string& sha256) const;
  bool MayShare(const Donor& donor, const std::string& path) const;
  // `recorded_stamp` is the one in the donor's list, or 0.
  std::optional<KnownFile> LinkFrom(const Donor& donor, const v1::File& file,
                                    uint64_t recorded_stamp, int folder,
                                    const std::string& name) const;
  // Only if its source among `files` is the one that it was compiled from.
  std::optional<KnownFile> LinkBytecodeFile(const Donor& donor, const v1::File& bytecode,
                                            const KnownFiles& files, FolderOpener& folders) const;

  const EnvironmentState& environment_;
  // The folders in which the new environment's services may write, relative to it.
  Strings writable_;
  // The likeliest first. A deque, since `Donor::index` points into its element.
  std::deque<Donor> donors_;
  const VerifiedStamps verified_;
};

// For after an undo. A service that wrote into its new environment has also written into the files
// that the old one shares with it. Returns an error for each damaged environment that is live
// again.
std::vector<v1::Finding> FindDamageInRestoredEnvironments(const NodePlan& plan);

}  // namespace gpuform::agent
