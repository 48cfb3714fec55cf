#include "controller/artifacts/artifact_stores.h"

#include "controller/artifacts/artifact_store.h"

namespace gpuform::controller {

void ArtifactStores::UseLoginOf(const std::string& url) {
  if (url.find_first_of("@?") == std::string::npos) return;
  const std::scoped_lock lock(mutex_);
  urls_with_login_.emplace(StoreWithoutSecrets(url), url);
}

StatusOr<std::shared_ptr<ArtifactStore>> ArtifactStores::Get(const std::string& url) {
  ASSIGN_OR_RETURN(StoreLocation location, StoreLocation::Parse(url));
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<ArtifactStore>& store = stores_[location.public_url];
  if (store) return store;
  if (urls_with_login_.contains(location.public_url))
    location.own_url = urls_with_login_.at(location.public_url);
  ASSIGN_OR_RETURN(std::unique_ptr<ObjectStore> objects,
                   location.is_s3() ? OpenS3Store(location) : OpenHttpStore(location));
  return store = std::make_shared<ArtifactStore>(std::move(objects));
}

bool ArtifactStores::IsFirstFailure(const std::string& url, const Status& error) {
  const std::scoped_lock lock(mutex_);
  return failures_.emplace(url, error.code()).second;
}

}  // namespace gpuform::controller
