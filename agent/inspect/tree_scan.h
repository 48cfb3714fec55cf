// Compares a tree, the folder of a toolkit or an environment that gpuform built, with its record.
#pragma once

#include <string>
#include <vector>

#include "agent/host/tree_listing.h"
#include "agent/inspect/verified_stamps.h"
#include "common/status.h"
#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// One recorded file or folder that is no longer as it was built.
struct Damage {
  std::string path;
  // For users. Completes a sentence that starts with the path: "is missing".
  std::string how;
  // Its index in Tree.parts; -1 for a folder.
  int part = -1;
  // Other content is in its place, which may be someone's work and must not be thrown away.
  bool is_replaced = false;
  // It is a regular file, with another size than the recorded one.
  bool size_differs = false;
  bool is_missing = false;
};

struct TreeScan {
  std::vector<Damage> damage;
  // Files and links that someone else put there.
  Strings extras;
  // Changes when anything in the tree does.
  std::string fingerprint;
  // How many files the record lists.
  size_t files = 0;
  // The scan updated stamps in the record, so saving it spares the next scan some hashing.
  bool restamped = false;
  // An environment's packages hold what is no drift and yet may be a user's: a .git, or a folder
  // with no files.
  bool has_unlisted = false;
};

// Stats every file, and hashes those whose stamp (a digest of the inode) has changed, or all of
// them if `hash_all`. Adding a hard link changes the stamp, so a file also counts as intact if one
// of `others` has recorded the same content under its new stamp.
StatusOr<TreeScan> ScanTree(stored::Tree& tree, bool hash_all,
                            const std::vector<stored::Tree>& others = {});

// The same for a tree whose files have just been listed. One that `verified` has seen with its
// recorded content is not hashed.
StatusOr<TreeScan> ScanTree(stored::Tree& tree, bool hash_all, const TreeListing& listing,
                            const VerifiedStamps& verified);

// "lib/a.so is missing, lib/b.so has other content and 3 more".
std::string DescribeDamage(const std::vector<Damage>& damage);

}  // namespace gpuform::agent
