// The controller's downloads, by SHA-256. Safe to share between threads and processes.
#pragma once

#include <functional>
#include <string>

#include "common/folder.h"
#include "controller/progress/progress.h"
#include "controller/sources/download.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::controller {

class Cache {
 public:
  Cache(const std::string& folder, Progress& progress)
      : folder_(folder + "/v1"), progress_(progress) {}

  std::string Path(const std::string& sha256) const { return folder_ + "/" + sha256; }

  Progress& progress() const { return progress_; }
  // On the same file system as the downloads.
  StatusOr<ScratchFolder> Scratch() const;

  // After success Path(sha256) holds bytes that were just seen to match. Returns how many it
  // downloaded. `locate` is called only if there is a need to.
  StatusOr<uint64_t> Fetch(const std::string& sha256, const std::string& name,
                           const std::function<StatusOr<Address>()>& locate) const;

  // For a source that gives no hash. Returns the hash of what it gave.
  StatusOr<std::string> FetchUnpinned(const Address& address, const std::string& name) const;

  // The hash of a file on the controller, or one of the files in a source folder. It is remembered
  // for as long as they stay untouched.
  StatusOr<std::string> HashOfLocal(const std::string& path) const;

  // What an artifact unpacks to. `fetch` is called first unless that is remembered.
  StatusOr<v1::Contents> Contents(const v1::Artifact& artifact,
                                  const std::function<Status()>& fetch) const;

 private:
  std::string folder_;
  Progress& progress_;
};

// The files of a source folder, relative and sorted, without what builds and version control leave.
StatusOr<Strings> SourceFiles(const std::string& folder);

}  // namespace gpuform::controller
