// Compares a Python environment that gpuform built with its record.
//
// An environment has too many files for the state file, which every command reads. So their list
// lies in the tree, the record has its hash and a digest of all their inodes, and the list is read
// only when that digest differs. Bytecode is not in the list, since Python rewrites it: what has
// been touched since the build must only load.
#pragma once

#include <set>

#include "agent/inspect/tree_scan.h"

namespace gpuform::agent {

// Hashes every file in `tree.folder()`, writes the list, and completes the record.
Status RecordEnvironment(stored::Tree& tree);

// Its extras are only what was added to its packages. A user's other files there are no drift.
StatusOr<TreeScan> ScanEnvironment(const stored::Tree& tree, bool hash_all);
// The tree with its list as its one part. Unset if the list is missing or damaged.
std::optional<stored::Tree> ListedTree(const stored::Tree& tree);

// These take paths relative to an environment.
bool IsInSitePackages(const std::string& path);
// Its list, its bytecode, and the file that installers lock.
bool IsByProduct(const std::string& path);
// What venv, virtualenv or uv makes, and no package's RECORD has.
bool IsVenvsOwnFile(const std::string& path);
// The scripts and data outside site-packages of the packages whose RECORD is among `extras`.
std::set<std::string> FilesOfAddedPackages(const std::string& root, const Strings& extras);

// Renews the ctime of each file that only a hash shows to be damaged, so that every later scan
// sees it: an environment's list is never written again.
void ExposeDamage(const stored::Tree& tree, const TreeScan& scan);

// What was changed or added. Empty if nothing was.
std::string DescribeDrift(const TreeScan& scan);

// Changes with any file below `folder`, but for bytecode and version control's.
std::string FingerprintOf(const std::string& folder);

// Where the files for building a tree lie meanwhile.
inline std::string WorkshopOf(const std::string& folder) { return folder + ".workshop"; }

}  // namespace gpuform::agent
