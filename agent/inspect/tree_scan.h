// Compares a toolkit that gpuform built with its record.
#pragma once

#include <string>
#include <vector>

#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

struct Damage {
  std::string path;
  // Completes a sentence that starts with the path: "is missing".
  std::string how;
  // Its index in Tree.parts; -1 for a folder.
  int part = -1;
  // Something else than gpuform's file stands there, which may be someone's work.
  bool is_replaced = false;
};

struct TreeScan {
  std::vector<Damage> damage;
  // Files and links that someone else put there.
  Strings extras;
  // Changes when anything in the tree does.
  std::string fingerprint;
  size_t files = 0;
  // The record's stamps were updated, and are worth saving.
  bool restamped = false;
};

// Stats every file, and hashes those whose inode has changed, or all of them if `hash_all`.
// A hard link changes the inode, so it also counts as unchanged if one of `others` has its stamp.
StatusOr<TreeScan> ScanTree(stored::Tree& tree, bool hash_all,
                            const std::vector<stored::Tree>& others = {});

// "lib/a.so is missing, lib/b.so has other content and 3 more".
std::string DescribeDamage(const std::vector<Damage>& damage);

}  // namespace gpuform::agent
