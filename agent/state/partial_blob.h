// An archive that is being downloaded into the node's blob store. Unlike a BlobWriter's file, it
// outlasts a failure or a restart, so that a later download goes on where this one stopped. Only
// gc, or the arrival of the whole archive by other means, deletes it.
#pragma once

#include <optional>
#include <string>

#include "agent/host/layout.h"
#include "common/file.h"
#include "common/page_cache.h"
#include "common/sha256.h"

namespace gpuform::agent {

// Holds a lock on its file. Use it from one thread.
class PartialBlob {
 public:
  // Returns nothing while another download has the file.
  static StatusOr<std::optional<PartialBlob>> Open(const Layout& layout, const std::string& sha256);
  // Deletes what an earlier download left, unless one is running.
  static void Discard(const Layout& layout, const std::string& sha256);

  PartialBlob(PartialBlob&&) = default;
  PartialBlob& operator=(PartialBlob&&) = delete;
  // Leaves no empty file.
  ~PartialBlob();

  uint64_t size() const { return size_; }
  Status Append(std::string_view data);
  Status Clear();
  // Stores the blob durably and returns true, if its bytes match its hash. Nothing may be called
  // after that.
  StatusOr<bool> FinishIfIntact();

 private:
  PartialBlob(Fd fd, std::string blob, uint64_t size)
      : fd_(std::move(fd)),
        blob_(std::move(blob)),
        size_(size),
        writer_(fd_.get(), blob_, BulkFile::kArchive, size) {
    if (size == 0) hash_.emplace();
  }

  Fd fd_;
  // The path that it has once it is whole.
  std::string blob_;
  uint64_t size_;
  BulkWriter writer_;
  // Of all of the file. Unset if an earlier download has left its start.
  std::optional<Sha256> hash_;
};

}  // namespace gpuform::agent
