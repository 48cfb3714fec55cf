// What gpuform reads from a URL by itself, and what of one it may show.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/text.h"

namespace gpuform {

// `url` without its login or query, either of which can be a token. It tells one source from
// another, so it is only for a URL that has served. Locks hold a digest of it.
std::string PlaceOfUrl(std::string_view url);
// Whether an @ follows a /, ? or #. That can be the end of a login that was not escaped.
bool HasUnclearLogin(std::string_view url);
// For showing any URL: its place, less whatever could be a part of an unclear login or of a query.
std::string RedactUrl(std::string_view url);
// `name` in `folder`, whose query it keeps. With no name, the folder with a slash at its end.
std::string UrlBelow(std::string_view folder, std::string_view name);

struct LoopbackUrl {
  // The host and port as they were written.
  std::string authority;
  // Numeric, in the order to try.
  Strings addresses;
  std::string port = "80";
  // With the query.
  std::string path;
};
// Unset for all but http:// on localhost, [::1] or 127.x.x.x, with no login.
std::optional<LoopbackUrl> ParseLoopbackUrl(const std::string& url);

}  // namespace gpuform
