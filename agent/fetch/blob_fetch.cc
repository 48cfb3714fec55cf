#include "agent/fetch/blob_fetch.h"

#include <thread>

#include "agent/fetch/download_process.h"
#include "agent/host/blobs.h"
#include "agent/planning/node_policy.h"
#include "agent/state/partial_blob.h"
#include "common/sha256.h"
#include "common/store_errors.h"
#include "common/web_url.h"

namespace gpuform::agent {
namespace {

constexpr int kMaxRedirects = 5;

class BlobFetch {
 public:
  BlobFetch(const v1::FetchBlobRequest& request, const NodePolicy& policy, PartialBlob& partial,
            const FetchProgress& progress)
      : request_(request), policy_(policy), partial_(partial), progress_(progress) {}

  Status Run() {
    const bool resumes = partial_.size() != 0;
    const Status result = DownloadTheRest();
    // The bad bytes may be those that an earlier call left, so the store is not blamed for them.
    return resumes && result.code() == kStoreGaveOtherBytes ? DownloadTheRest() : result;
  }

 private:
  Status DownloadTheRest() {
    RETURN_IF_ERROR(progress_(partial_.size()));
    if (partial_.size() < request_.size()) {
      ASSIGN_OR_RETURN(const DownloadEnd end, FollowRedirects());
      if (end.kind == DownloadEnd::kCannotResume) return Reject("it cannot resume a download");
    }
    ASSIGN_OR_RETURN(const bool intact, partial_.FinishIfIntact());
    if (intact) return OkStatus();
    return Reject(Format("the {} that it gave do not match the hash", HumanBytes(partial_.size())));
  }

  StatusOr<DownloadEnd> FollowRedirects() {
    v1::FetchBlobRequest hop = request_;
    for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
      ASSIGN_OR_RETURN(const DownloadEnd end,
                       DownloadInChild(hop, partial_.size(),
                                       [this](std::string_view chunk) { return Take(chunk); }));
      if (end.kind != DownloadEnd::kRedirected) return end;
      const auto next = WebUrl::Parse(end.location);
      const bool uses_tls = Lower(hop.url()).starts_with("https:");
      if (!next || (uses_tls && next->scheme != "https"))
        return StoreError(kStoreRefuses, "it redirects to a malformed or less safe URL");
      RETURN_IF_ERROR(policy_.CheckSource(*next, "follow a redirect to " + next->WithoutSecrets()));
      hop.set_url(end.location);
    }
    return StoreError(kStoreRefuses, Format("it redirects more than {} times", kMaxRedirects));
  }

  Status Take(std::string_view chunk) {
    if (chunk.size() > request_.size() - partial_.size())
      return Reject(Format("it gave more than the archive's {}", HumanBytes(request_.size())));
    if (const Status written = partial_.Append(chunk); !written.ok()) {
      // The disk is probably full, and the host's services need the room more.
      partial_.Clear().IgnoreError();
      return written;
    }
    return progress_(partial_.size());
  }

  // Throws away what has arrived.
  Status Reject(const std::string& why) {
    RETURN_IF_ERROR(partial_.Clear());
    return StoreError(kStoreGaveOtherBytes, why);
  }

  const v1::FetchBlobRequest& request_;
  const NodePolicy& policy_;
  PartialBlob& partial_;
  const FetchProgress& progress_;
};

}  // namespace

Status FetchIntoBlobs(const Layout& layout, const v1::FetchBlobRequest& request,
                      const FetchProgress& progress) {
  ASSIGN_OR_RETURN(const NodePolicy policy, NodePolicy::Load(layout));
  RETURN_IF_ERROR(policy.CheckWritable("store an archive"));
  const std::string& sha256 = request.sha256();
  if (!IsSha256(sha256)) return Invalid("'{}' is not a SHA-256", Printable(sha256));
  const auto url = WebUrl::Parse(request.url());
  if (!url) return Invalid("the archive's URL is not a valid http:// or https:// URL");
  if (request.size() == 0) return Invalid("the archive's size is not given");
  RETURN_IF_ERROR(policy.CheckSource(*url, "fetch " + url->WithoutSecrets()));

  // A call whose connection was lost may still have the file, until it notices.
  while (!IsIntactBlob(layout.Blob(sha256))) {
    ASSIGN_OR_RETURN(std::optional<PartialBlob> partial, PartialBlob::Open(layout, sha256));
    if (partial) return BlobFetch(request, policy, *partial, progress).Run();
    RETURN_IF_ERROR(progress(0));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return OkStatus();
}

}  // namespace gpuform::agent
