// Streams one artifact into the node's blob store. Dropped before Finish, it leaves nothing.
#pragma once

#include <string>

#include "agent/host/layout.h"
#include "common/file.h"
#include "common/sha256.h"

namespace gpuform::agent {

class BlobWriter {
 public:
  static StatusOr<BlobWriter> Create(const Layout& layout, const std::string& sha256);
  Status Write(std::string_view data);
  // Keeps the blob only if it matches its hash.
  Status Finish();

 private:
  BlobWriter(PendingFile file, std::string path) : file_(std::move(file)), path_(std::move(path)) {}
  PendingFile file_;
  std::string path_;
  Sha256 hash_;
};

// Makes the state folder, which only root may read.
Status MakeStateFolder(const Layout& layout);

}  // namespace gpuform::agent
