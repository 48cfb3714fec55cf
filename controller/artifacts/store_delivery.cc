#include "controller/artifacts/store_delivery.h"

#include "common/folder.h"
#include "common/store_errors.h"
#include "controller/artifacts/store_request.h"

namespace gpuform::controller {
namespace {

using StoreClock = ArtifactStore::Clock;

// A store that gives a node less than this has stalled: a 1 GB wheel would take 17 hours.
constexpr uint64_t kMinStoreBytesPerSecond = 16 << 10;
// The store's copy, and the one that the controller puts in its place.
constexpr int kMaxCopiesTried = 2;

// Tells from a node's counts when its download has stalled.
class StallDetector {
 public:
  explicit StallDetector(std::chrono::seconds timeout) : timeout_(timeout) {}

  bool HasStalled(uint64_t received) {
    // The count falls when the node starts again from the first byte.
    if (!mark_ || received < *mark_ ||
        received - *mark_ >= kMinStoreBytesPerSecond * timeout_.count()) {
      mark_ = received;
      marked_at_ = StoreClock::now();
    }
    return StoreClock::now() - marked_at_ > timeout_;
  }

 private:
  std::chrono::seconds timeout_;
  std::optional<uint64_t> mark_;
  StoreClock::time_point marked_at_;
};

bool IsFromStore(const Status& error, absl::StatusCode code) {
  return error.code() == code && IdOf(error) == FindingId::kArtifactStore;
}

bool ShowsBadCopy(const Status& error) {
  return IsFromStore(error, kStoreLacksArchive) || IsFromStore(error, kStoreGaveOtherBytes);
}

// Says what to do about a failure that is this node's own, and not the archive's.
Status WithNodeAdvice(const Status& error, const ObjectStore& objects) {
  if (IsFromStore(error, kStoreIsUntrusted)) {
    return Error(error).Fix(
        "Have the node trust the store's authority, or set GPUFORM_CA_BUNDLE to its file.");
  }
  if (IsFromStore(error, kStoreRefuses)) return Error(error).Fix("{}", objects.FixForRefusedNode());
  if (IdOf(error) == FindingId::kPolicyDenied) {
    return Error(error).Fix(
        "Have root on the node allow the store there, or give the host `artifacts: none`.");
  }
  return error;
}

}  // namespace

Status StoreDelivery::Deliver(const WantedArchive& archive,
                              const std::function<void(uint64_t)>& on_received) {
  // An archive that the controller cannot send is worth another wait.
  if (Exists(archive.path)) RETURN_IF_ERROR(given_up_);
  for (int tried = 1;; ++tried) {
    ASSIGN_OR_RETURN(const ArtifactStore::Copy copy, store_.Ensure(archive, control_));
    Status fetched = FetchWithRetries(archive, on_received);
    if (fetched.ok()) store_.NoteFetched(archive.sha256);
    if (fetched.ok() || absl::IsCancelled(fetched) || absl::IsUnavailable(fetched)) return fetched;

    fetched = Error(fetched).In("the node cannot fetch it");
    if (tried == kMaxCopiesTried || copy.IsLastResort()) return GiveUp(archive, copy, fetched);
    if (ShowsBadCopy(fetched)) {
      store_.NoteBadCopy(archive.sha256, copy, fetched);
    } else if (IsFromStore(fetched, kStoreRefuses)) {
      store_.NoteRefused(archive.sha256, copy);
    } else {
      return GiveUp(archive, copy, fetched);
    }
  }
}

Status StoreDelivery::GiveUp(const WantedArchive& archive, const ArtifactStore::Copy& copy,
                             const Status& error) {
  if (!copy.doubt.ok() && (ShowsBadCopy(error) || IsFromStore(error, kStoreRefuses))) {
    // A mirror that lacks this archive may have the node's others.
    Status why = Error(copy.doubt).In(MessageOf(error));
    store_.NoteLastCopyFailed(node_, archive.sha256, copy, why);
    return why;
  }
  if (!ShowsBadCopy(error)) return given_up_ = WithNodeAdvice(error, store_.objects());
  given_up_ =
      Error(error)
          .In("it took the upload, but does not give it back")
          .Fix("Check the node's proxy and DNS, any cache on the way, and the store's disk.");
  store_.NoteLastCopyFailed(node_, archive.sha256, copy, given_up_);
  return given_up_;
}

Status StoreDelivery::FetchWithRetries(const WantedArchive& archive,
                                       const std::function<void(uint64_t)>& on_received) {
  v1::FetchBlobRequest request;
  request.set_sha256(archive.sha256);
  request.set_size(archive.max_size);
  uint64_t furthest = 0;
  for (int failures = 0;;) {
    ASSIGN_OR_RETURN(*request.mutable_url(), store_.objects().UrlForNode(archive.sha256));
    request.set_authorities(authorities_);
    const auto began = StoreClock::now();
    bool advanced = false;
    Status result = FetchOnce(request, on_received, furthest, advanced);
    if (IsFromStore(result, kStoreIsUntrusted) && LoadAuthorities()) continue;

    const bool timed_out = IsFromStore(result, kStoreIsSilent);
    if (timed_out && !advanced) {
      store_.NoteNodeTimedOut(node_, began, result);
      return result;
    }
    failures = advanced ? 0 : failures + 1;
    const bool may_pass = timed_out || IsFromStore(result, kStoreIsFailing);
    if (!may_pass || failures == kMaxStoreFailures) return result;
    RETURN_IF_ERROR(PauseAfterStoreFailure(failures, control_.stop));
  }
}

Status StoreDelivery::FetchOnce(const v1::FetchBlobRequest& request,
                                const std::function<void(uint64_t)>& on_received,
                                uint64_t& furthest, bool& advanced) {
  const auto began = StoreClock::now();
  StallDetector detector(control_.timeout);
  // What the node had before this call, which its first count tells.
  std::optional<uint64_t> before;
  Status result = fetch_(request, [&](uint64_t received) -> Status {
    if (control_.stop.stop_requested()) return absl::CancelledError("it was stopped");
    if (!before) before = furthest = std::max(furthest, received);
    if (received >= *before + kMinStoreBytesPerSecond * control_.timeout.count())
      store_.NoteNodeHeard();
    furthest = std::max(furthest, received);
    on_received(received);
    if (!detector.HasStalled(received)) return OkStatus();
    return StoreError(kStoreIsSilent,
                      Format("it has sent next to nothing for {} s", control_.timeout.count()))
        .Fix("Check the store and the way to it. If it is only slow, raise GPUFORM_STORE_TIMEOUT.");
  });
  const auto took = std::chrono::ceil<std::chrono::seconds>(StoreClock::now() - began);
  advanced = furthest - before.value_or(furthest) >= kMinStoreBytesPerSecond * took.count();
  return result;
}

bool StoreDelivery::LoadAuthorities() {
  const std::string file = store_.objects().CaFile();
  if (!authorities_.empty() || file.empty()) return false;
  // Only the certificates leave this machine: such a file sometimes holds a private key too.
  constexpr std::string_view kBegin = "-----BEGIN CERTIFICATE-----";
  constexpr std::string_view kEnd = "-----END CERTIFICATE-----";
  bool inside = false;
  for (const std::string& line : Split(ReadFile(file).value_or(""), "\r\n")) {
    inside = inside || line.starts_with(kBegin);
    if (inside) authorities_ += line + "\n";
    inside = inside && !line.starts_with(kEnd);
  }
  return !authorities_.empty();
}

}  // namespace gpuform::controller
