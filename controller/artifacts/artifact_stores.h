// The artifact stores of one rollout, each opened when a host first needs it. Safe to share between
// threads.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "common/status.h"

namespace gpuform::controller {

class ArtifactStore;

class ArtifactStores {
 public:
  // A rollout stores no login or token, so the command that has read the inventory hands them over
  // with this, before any Get. `url` is a Host::artifacts, and may be empty.
  void UseLoginOf(const std::string& url);

  // The store of a Host::artifacts. Hosts that name the same store get the same object.
  StatusOr<std::shared_ptr<ArtifactStore>> Get(const std::string& url);

  // True the first time for a store and a kind of error, so that a fleet prints one warning.
  bool IsFirstFailure(const std::string& url, const Status& error);

 private:
  std::mutex mutex_;
  // Both are by StoreLocation::public_url.
  std::map<std::string, std::string> urls_with_login_;
  std::map<std::string, std::shared_ptr<ArtifactStore>> stores_;
  std::set<std::pair<std::string, absl::StatusCode>> failures_;
};

}  // namespace gpuform::controller
