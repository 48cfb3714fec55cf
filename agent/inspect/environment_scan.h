// Compares a Python environment that gpuform built with its record.
//
// An environment has too many files for the state file, which every command reads. So the list of
// files is stored inside the environment, and the record holds only the list's hash and a
// fingerprint of all the inodes. The list is read only when that fingerprint has changed.
//
// Bytecode is not listed, since Python rewrites it. A .pyc file that has changed since the build
// only has to be loadable.
//
// What a scan has verified is remembered in the tree: see verified_stamps.h.
#pragma once

#include <map>
#include <set>

#include "agent/inspect/tree_scan.h"

namespace gpuform::agent {

// Reports damaged files, and as extras only files added to packages: a user's other files in the
// environment are not drift, and nor is anything in a writable folder. With `hash_all` it hashes
// even files whose inode has not changed.
StatusOr<TreeScan> ScanEnvironment(const stored::Tree& tree, bool hash_all);

// Scans each tree once, for a plan that has several questions about it.
class EnvironmentScans {
 public:
  // `hash_all` counts only the first time that a tree is asked for.
  const StatusOr<TreeScan>& Of(const stored::Tree& tree, bool hash_all = false) {
    const auto [scan, is_new] = by_folder_.try_emplace(tree.folder());
    if (is_new) scan->second = ScanEnvironment(tree, hash_all);
    return scan->second;
  }

 private:
  std::map<std::string, StatusOr<TreeScan>> by_folder_;
};

// Reads the list of files, and returns it as a Tree with one part, ready for ScanTree. A file that
// has been verified under its present stamp has that stamp. Returns nothing if the list is missing
// or does not match the record's hash.
std::optional<stored::Tree> LoadFileList(const stored::Tree& tree);

// The next four functions take paths relative to an environment.
// Whether a file at `path` is in the list's contents and in the fingerprint.
bool IsListed(const std::string& path);
bool IsInSitePackages(const std::string& path);
// Whether `path` is the list of files or of stamps, bytecode, or the lock file of pip and uv.
bool IsByProduct(const std::string& path);
// Whether venv, virtualenv, uv or gpuform creates `path`. No package's RECORD lists such files.
bool IsCreatedByVenv(const std::string& path);
// For each package whose RECORD is among `extras`, returns its scripts and data outside
// site-packages.
std::set<std::string> FilesOfAddedPackages(const std::string& root, const Strings& extras);

// Updates the ctime of each file in `scan` whose damage only hashing reveals, so that later quick
// scans notice it too. The list of files is never rewritten, so it cannot record that.
void TouchDamagedFiles(const stored::Tree& tree, const TreeScan& scan);

// Describes for users what was changed or added. Empty if nothing was.
std::string DescribeDrift(const TreeScan& scan);

// A digest of the inodes below `folder`, which changes when any file does. Ignores bytecode and
// .git.
std::string FingerprintOf(const std::string& folder);
std::string FingerprintOf(const std::string& folder, const TreeListing& listing);

// The temporary folder for the inputs of the build of the environment at `folder`.
inline std::string BuildFolderOf(const std::string& folder) { return folder + ".workshop"; }

}  // namespace gpuform::agent
