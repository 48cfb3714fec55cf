// Streams one archive into the node's blob store, where its name is its SHA-256.
#pragma once

#include <string>

#include "agent/host/layout.h"
#include "common/file.h"
#include "common/page_cache.h"
#include "common/sha256.h"

namespace gpuform::agent {

// A writer that is destroyed before Finish leaves no file. Use it from one thread.
class BlobWriter {
 public:
  static StatusOr<BlobWriter> Create(const Layout& layout, const std::string& sha256);
  Status Write(std::string_view data);
  // Stores the blob durably if its bytes match its hash. Otherwise it fails and stores nothing.
  Status Finish();

 private:
  BlobWriter(PendingFile file, std::string path)
      : file_(std::move(file)),
        path_(std::move(path)),
        writer_(file_.fd(), path_, BulkFile::kArchive) {}
  PendingFile file_;
  std::string path_;
  BulkWriter writer_;
  Sha256 hash_;
};

// Makes the state folder, which only root may read.
Status MakeStateFolder(const Layout& layout);
// Checks that `sha256` can be a blob's name, and makes the folder for it.
Status PrepareForBlob(const Layout& layout, const std::string& sha256);

}  // namespace gpuform::agent
