// The value of an inventory's `artifacts`: where a host fetches its archives from.
#pragma once

#include <string>

#include "common/status.h"

namespace gpuform::controller {

struct StoreLocation {
  // Reads http(s)://HOST/FOLDER, or s3://BUCKET/PREFIX with the options below as its query. The
  // error quotes nothing, since the text may hold a password.
  static StatusOr<StoreLocation> Parse(const std::string& text);

  bool is_s3() const { return !bucket.empty(); }

  // The text without a login or token. It may be shown and stored, and parses to the same store.
  std::string public_url;

  // For an HTTP server: the text itself, which only the controller may use.
  std::string own_url;

  // For S3. The prefix is empty or ends with a slash. An empty option was not given.
  std::string bucket;
  std::string prefix;
  std::string endpoint;
  std::string region;
  std::string profile;
};

// Checks an inventory's value, and returns it as Host::artifacts has it: `none` becomes empty.
StatusOr<std::string> ReadStoreSetting(const std::string& text);

// The public_url of a Host::artifacts. Empty for an empty one.
std::string StoreWithoutSecrets(const std::string& text);

}  // namespace gpuform::controller
