// The work of the FetchBlob RPC: downloads one archive from an artifact store into the node's
// blobs.
#pragma once

#include <functional>

#include "agent/host/layout.h"
#include "common/status.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

// Gets how many bytes the node has so far. It is called a few times a second even if none come, so
// that the caller can judge a stall. An error ends the download.
using FetchProgress = std::function<Status(uint64_t received)>;

// After success the blob is stored, and matches its hash. After a failure, what did arrive is kept
// for the next call, unless it is known to be wrong. The caller does the retrying, since it may
// have to sign the URL again. The node's policy must allow the URL and each redirect.
// common/store_errors.h has the errors that are the store's.
Status FetchIntoBlobs(const Layout& layout, const v1::FetchBlobRequest& request,
                      const FetchProgress& progress);

}  // namespace gpuform::agent
