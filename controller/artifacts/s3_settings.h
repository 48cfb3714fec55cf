// Works out how to reach a bucket, from its URL's options, the usual AWS_* variables and AWS's file
// of credentials. It asks no metadata service.
#pragma once

#include "controller/artifacts/s3_signing.h"
#include "controller/playbook/store_location.h"

namespace gpuform::controller {

struct S3Settings {
  static StatusOr<S3Settings> For(const StoreLocation& location);

  // The URL that an archive's hash is appended to.
  WebUrl folder;
  std::string region;
  std::string ca_file;
};

// The keys of `profile`. If that is empty: those in the variables, else those of AWS_PROFILE or the
// default profile, else none.
StatusOr<S3Keys> LoadS3Keys(const std::string& profile);

}  // namespace gpuform::controller
