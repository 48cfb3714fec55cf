// Signs a URL for S3, by AWS's Signature Version 4. Whoever has the URL can make that one request
// until it expires, and cannot learn the secret key from it.
#pragma once

#include <chrono>
#include <ctime>
#include <map>
#include <string>

#include "common/web_url.h"

namespace gpuform::controller {

struct S3Keys {
  // Empty for a bucket that anyone may use.
  std::string id;
  std::string secret;
  // Only temporary keys have one.
  std::string session_token;
};

struct S3Call {
  std::string method;
  // The object. Its path is not yet escaped.
  WebUrl object;
  std::map<std::string, std::string> query;
};

// The URL for `call`, valid from `from` for `lifetime`. With no keys it is not signed.
std::string SignS3Url(S3Call call, const S3Keys& keys, const std::string& region, std::time_t from,
                      std::chrono::seconds lifetime);

}  // namespace gpuform::controller
