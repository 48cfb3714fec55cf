// Compares a Python environment that gpuform built with its record.
//
// An environment has too many files for the state file, which every command reads. So their list
// lies in the tree, the record has its hash and a digest of all their inodes, and the list is read
// only when that digest differs. Bytecode is left out: Python rewrites it.
#pragma once

#include "agent/inspect/tree_scan.h"

namespace gpuform {

// Hashes every file in `tree.folder()`, writes the list, and completes the record.
Status RecordEnvironment(stored::Tree& tree);

StatusOr<TreeScan> ScanEnvironment(const stored::Tree& tree, bool hash_all);
// The tree with its list as its one part. Unset if the list is missing or damaged.
std::optional<stored::Tree> ListedTree(const stored::Tree& tree);

// Renews the ctime of each file that only a hash shows to be damaged, so that every later scan
// sees it: an environment's list is never written again.
void ExposeDamage(const stored::Tree& tree, const TreeScan& scan);

// What was changed or added. Empty if nothing was.
std::string DescribeDrift(const TreeScan& scan);

// Changes with any file below `folder`, but for bytecode and version control's.
std::string FingerprintOf(const std::string& folder);

// Where the files for building a tree lie meanwhile.
inline std::string WorkshopOf(const std::string& folder) { return folder + ".workshop"; }

}  // namespace gpuform
