#include "controller/artifacts/artifact_store.h"

#include "common/folder.h"
#include "common/sha256.h"
#include "common/store_errors.h"

namespace gpuform::controller {
namespace {

// One node that times out may only be behind a firewall.
constexpr size_t kMaxNodeTimeouts = 3;
// One node that gets a 404 or wrong bytes may only have a bad proxy or name server.
constexpr size_t kMaxNodesFailingOnCopy = 2;

bool IsStoreOutOfReach(const Status& error) {
  return error.code() == kStoreIsSilent || error.code() == kStoreIsFailing ||
         error.code() == kStoreIsUntrusted;
}

}  // namespace

StatusOr<ArtifactStore::Copy> ArtifactStore::Ensure(const WantedArchive& archive,
                                                    const TransferControl& control) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_[archive.sha256];
  if (!entry_freed_.wait(lock, control.stop, [&] { return !entry.busy; }))
    return absl::CancelledError("it was stopped");
  RETURN_IF_ERROR(unreachable_by_nodes_.Current());
  if (entry.ready && !entry.copy.IsLastResort()) return entry.copy;
  const bool is_cached = Exists(archive.path);
  if (entry.was_uncached && is_cached) {
    entry.unusable = {};
  } else if (entry.ready && Clock::now() < entry.doubted_until) {
    return entry.copy;
  }
  RETURN_IF_ERROR(entry.unusable.Current());

  entry.was_uncached = !is_cached;
  entry.busy = true;
  entry.ready = false;
  const Status defect = entry.defect;
  lock.unlock();
  const StatusOr<Offer> offer = FindOrUpload(archive, defect, control);
  lock.lock();
  entry.busy = false;
  entry_freed_.notify_all();

  // If only this host was stopped, the next one takes over.
  if (absl::IsCancelled(offer.status())) return offer.status();
  entry.defect = OkStatus();
  if (!offer.ok()) {
    entry.unusable = SetbackOf(offer.status());
    return offer.status();
  }
  entry.ready = true;
  entry.failed_nodes.clear();
  entry.copy = {entry.copy.version + 1, offer->doubt, offer->uploaded};
  entry.doubted_until = Clock::now() + retry_after_;
  return entry.copy;
}

StatusOr<ArtifactStore::Offer> ArtifactStore::FindOrUpload(const WantedArchive& archive,
                                                           Status defect,
                                                           const TransferControl& control) {
  const bool is_reported_by_node = !defect.ok();
  if (!is_reported_by_node) {
    const StatusOr<uint64_t> size = Find(archive.sha256, control);
    if (absl::IsCancelled(size.status())) return size.status();
    if (IsStoreOutOfReach(size.status()))
      return Offer{.doubt = Error(size.status()).In("the controller cannot reach it")};
    if (size.ok() && (*size == 0 || archive.size == 0 || *size == archive.size)) return Offer();
    defect = size.ok() ? StoreError(kStoreGaveOtherBytes,
                                    Format("its copy has {} bytes, not {}", *size, archive.size))
                       : size.status();
  }
  const Status uploaded = Upload(archive, control);
  if (uploaded.ok()) return Offer{.uploaded = true};
  if (absl::IsCancelled(uploaded)) return uploaded;
  // The copy may be good for all other nodes.
  if (is_reported_by_node)
    return Offer{.doubt = Error(uploaded).In("the controller cannot replace it")};
  const Status error = Error(uploaded).In(
      Format("{}, and the controller cannot put it there",
             defect.code() == kStoreLacksArchive ? "it lacks the archive" : MessageOf(defect)));
  // A server may keep the controller from looking, and yet let the nodes read.
  if (defect.code() == kStoreRefuses) return Offer{.doubt = error};
  return error;
}

StatusOr<uint64_t> ArtifactStore::Find(const std::string& sha256, const TransferControl& control) {
  RETURN_IF_ERROR(Check(unreachable_by_controller_));
  StatusOr<uint64_t> size = objects_->SizeOf(sha256, control);
  if (IsStoreOutOfReach(size.status())) Record(unreachable_by_controller_, size.status());
  return size;
}

Status ArtifactStore::Upload(const WantedArchive& archive, const TransferControl& control) {
  RETURN_IF_ERROR(Check(unreachable_by_controller_));
  RETURN_IF_ERROR(Check(takes_no_uploads_));
  // A damaged file would spoil the store for every other operator too.
  if (Sha256OfFile(archive.path).value_or("") != archive.sha256)
    return Refused("the download cache has no intact copy");
  Status uploaded = objects_->Put(archive.sha256, archive.path, control);
  if (!uploaded.ok() && !absl::IsCancelled(uploaded) && uploaded.code() != kStoreLimitsSize)
    Record(takes_no_uploads_, uploaded);
  return uploaded;
}

void ArtifactStore::NoteFetched(const std::string& sha256) {
  NoteNodeHeard();
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[sha256];
  entry.copy.is_new_upload = false;
  entry.copy.doubt = OkStatus();
  entry.unusable = {};
}

void ArtifactStore::NoteBadCopy(const std::string& sha256, const Copy& copy, const Status& why) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[sha256];
  // Another node has reported the same copy first.
  if (!entry.Offers(copy)) return;
  entry.ready = false;
  entry.defect = why;
}

void ArtifactStore::NoteRefused(const std::string& sha256, const Copy& copy) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[sha256];
  if (entry.Offers(copy)) entry.ready = false;
}

void ArtifactStore::NoteLastCopyFailed(const std::string& node, const std::string& sha256,
                                       const Copy& copy, const Status& why) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[sha256];
  if (!entry.Offers(copy) || !entry.copy.IsLastResort()) return;
  entry.failed_nodes.insert(node);
  if (entry.failed_nodes.size() < kMaxNodesFailingOnCopy) return;
  entry.ready = false;
  entry.unusable = SetbackOf(why);
}

void ArtifactStore::NoteNodeHeard() {
  const std::scoped_lock lock(mutex_);
  node_heard_at_ = Clock::now();
  timed_out_nodes_.clear();
  unreachable_by_nodes_ = {};
}

void ArtifactStore::NoteNodeTimedOut(const std::string& node, Clock::time_point since,
                                     const Status& why) {
  const std::scoped_lock lock(mutex_);
  if (node_heard_at_ > since) return;
  const bool is_silent_for_all = !unreachable_by_controller_.Current().ok();
  timed_out_nodes_.insert(node);
  if (timed_out_nodes_.size() >= kMaxNodeTimeouts || is_silent_for_all)
    unreachable_by_nodes_ = SetbackOf(Error(why).In("other nodes have waited for it in vain"));
}

Status ArtifactStore::Check(const Setback& setback) {
  const std::scoped_lock lock(mutex_);
  return setback.Current();
}

void ArtifactStore::Record(Setback& setback, const Status& why) {
  const std::scoped_lock lock(mutex_);
  setback = SetbackOf(why);
}

}  // namespace gpuform::controller
