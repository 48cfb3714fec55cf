// Streams one artifact into the node's blob store. Dropped before Finish, it leaves nothing.
#pragma once

#include <string>

#include "agent/host/layout.h"
#include "common/file.h"
#include "common/sha256.h"

namespace gpuform {

class BlobWriter {
 public:
  static StatusOr<BlobWriter> Create(const Layout& layout, const std::string& sha256);
  Status Write(std::string_view data);
  // Keeps the blob only if it matches its hash.
  Status Finish();

 private:
  BlobWriter(PendingFile file, std::string sha256)
      : file_(std::move(file)), sha256_(std::move(sha256)) {}
  PendingFile file_;
  std::string sha256_;
  Sha256 hash_;
};

// Makes the state folder, which only root may read.
Status MakeStateFolder(const Layout& layout);

}  // namespace gpuform
