#include "agent/state/partial_blob.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/blobs.h"
#include "agent/state/blob_writer.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

std::string PartialPathOf(const std::string& blob) {
  return Format("{}/.{}.download", Parent(blob), BaseName(blob));
}

}  // namespace

StatusOr<std::optional<PartialBlob>> PartialBlob::Open(const Layout& layout,
                                                       const std::string& sha256) {
  RETURN_IF_ERROR(PrepareForBlob(layout, sha256));
  const std::string path = PartialPathOf(layout.Blob(sha256));
  ASSIGN_OR_RETURN(Fd fd, OpenFile(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0600));
  if (flock(fd.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return std::optional<PartialBlob>();
    return SystemError("cannot lock {}", path);
  }
  struct stat opened{};
  struct stat named{};
  if (fstat(fd.get(), &opened) != 0) return SystemError("cannot read {}", path);
  // The lock's last holder may have just renamed the file to the blob, or deleted it.
  if (stat(path.c_str(), &named) != 0 || named.st_ino != opened.st_ino)
    return std::optional<PartialBlob>();
  return std::optional(PartialBlob(std::move(fd), layout.Blob(sha256), opened.st_size));
}

void PartialBlob::Discard(const Layout& layout, const std::string& sha256) {
  if (!Exists(PartialPathOf(layout.Blob(sha256)))) return;
  auto partial = Open(layout, sha256).value_or(std::nullopt);
  if (partial) partial->Clear().IgnoreError();
}

PartialBlob::~PartialBlob() {
  if (fd_.valid() && size_ == 0) unlink(PartialPathOf(blob_).c_str());
}

Status PartialBlob::Append(std::string_view data) {
  RETURN_IF_ERROR(writer_.Write(data));
  if (hash_) hash_->Add(data);
  size_ += data.size();
  return OkStatus();
}

Status PartialBlob::Clear() {
  if (ftruncate(fd_.get(), 0) != 0) return SystemError("cannot write {}", blob_);
  size_ = 0;
  writer_ = BulkWriter(fd_.get(), blob_, BulkFile::kArchive);
  hash_.emplace();
  return OkStatus();
}

StatusOr<bool> PartialBlob::FinishIfIntact() {
  const std::string path = PartialPathOf(blob_);
  std::optional<Sha256> hash = std::exchange(hash_, std::nullopt);
  ASSIGN_OR_RETURN(const std::string got, hash ? hash->Finish() : Sha256OfBulkFile(path));
  if (got != BaseName(blob_)) return false;
  if (fsync(fd_.get()) != 0 || fchmod(fd_.get(), 0400) != 0) {
    const Status error = SystemError("cannot write {}", blob_);
    // After a failed fsync, a later one may pass though the bytes never reached the disk.
    size_ = 0;
    return error;
  }
  RETURN_IF_ERROR(Rename(path, blob_));
  ReleasePages(fd_.get());
  fd_ = Fd();
  RememberIntactBlob(blob_);
  return true;
}

}  // namespace gpuform::agent
