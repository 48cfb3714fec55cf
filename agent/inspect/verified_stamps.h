// Remembers which inodes of the environments have been verified, so that a file whose stamp has
// changed is hashed once, and not by every scan. A hard link or a copy of the disk changes stamps.
//
// Each mark is a digest of a stamp and of what was found under it. So a mark never becomes wrong,
// holds for every tree that shares the inode, and costs only time if it is lost or damaged.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace gpuform::agent {

// In each environment's tree.
inline constexpr char kStampsFile[] = ".gpuform-stamps";

// `found` is a file's SHA-256, or other words for what has been verified.
uint64_t MarkOf(uint64_t stamp, std::string_view found);

// Replaces the marks of the tree at `folder`, unless they are the same. Errors are ignored.
void SaveMarks(const std::string& folder, const std::vector<uint64_t>& marks);
// Whether `mark` is the first that was saved for the tree. It reads no others.
bool IsFirstMark(const std::string& folder, uint64_t mark);

// The marks of a tree, and of the trees beside it. Immutable.
class VerifiedStamps {
 public:
  explicit VerifiedStamps(const std::string& folder);
  bool Has(uint64_t mark) const;
  // SaveMarks, but it keeps what has been saved for the tree since this was made. A slow scan may
  // end after a later one, whose marks are the ones that fit the files.
  void Save(std::vector<uint64_t> marks) const;

 private:
  std::string folder_;
  absl::flat_hash_set<uint64_t> marks_;
};

}  // namespace gpuform::agent
