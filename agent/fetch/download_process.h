// Runs the child of download_child.h for one GET, and takes what it sends.
#pragma once

#include <string>

#include "common/file.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

struct DownloadEnd {
  enum Kind { kComplete, kRedirected, kCannotResume };
  Kind kind = kComplete;
  // Where a redirect leads.
  std::string location;
};

// Gives `sink` the bytes from `offset` on, and an empty chunk a few times a second while none come.
// An error from `sink` kills the child. For the store's own errors, see common/store_errors.h.
StatusOr<DownloadEnd> DownloadInChild(const v1::FetchBlobRequest& request, uint64_t offset,
                                      const ChunkSink& sink);

}  // namespace gpuform::agent
