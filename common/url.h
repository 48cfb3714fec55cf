// The little URL parsing that gpuform does itself, mostly to keep credentials out of what it shows.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/text.h"

namespace gpuform {

// Returns `url` without its login or query, either of which can be a token. Locks hold a digest of
// the result, to identify a source. Use it only on a URL that has worked; RedactUrl is safe for
// any.
std::string UrlWithoutSecrets(std::string_view url);
// Whether an @ follows a /, ? or #. That may be the end of a login that was not escaped, so it is
// not certain where the host begins.
bool HasAmbiguousLogin(std::string_view url);
// Returns `url` in a form that is safe to show, even if it is malformed: without its login or
// query, and without any part that could belong to them.
std::string RedactUrl(std::string_view url);
// The URL of `name` in `folder`, keeping the folder's query. With an empty name, the folder's URL
// with a trailing slash.
std::string UrlBelow(std::string_view folder, std::string_view name);

// The parts of an http:// URL on this machine, such as a service's health check.
struct LoopbackUrl {
  // The host and port as they were written.
  std::string authority;
  // The host's numeric addresses, in the order in which to try them.
  Strings addresses;
  std::string port = "80";
  // The path and the query.
  std::string path;
};
// Accepts only http:// on localhost, [::1] or 127.x.x.x, with no login.
std::optional<LoopbackUrl> ParseLoopbackUrl(const std::string& url);

}  // namespace gpuform
