#include "common/url.h"

#include "common/format.h"
#include "common/version.h"

namespace gpuform {

std::string UrlWithoutSecrets(std::string_view url) {
  const size_t scheme = url.find("://");
  if (scheme == std::string_view::npos) return std::string(url);
  std::string_view place = url.substr(scheme + 3);
  place = place.substr(0, place.find_first_of("?#"));
  // The last @, since a carelessly written password can hold one.
  place.remove_prefix(place.rfind('@', place.find('/')) + 1);
  return Format("{}://{}", url.substr(0, scheme), place);
}

bool HasAmbiguousLogin(std::string_view url) {
  const size_t scheme = url.find("://");
  if (scheme == std::string_view::npos) return false;
  const std::string_view rest = url.substr(scheme + 3);
  // A file has no login, unless it is the first of a list.
  if (rest.starts_with('/') && !StrContains(rest, "://")) return false;
  return rest.find('@', rest.find_first_of("/?#")) != std::string_view::npos;
}

std::string RedactUrl(std::string_view url) {
  // Messages about input are redacted again as a whole, so redacting twice must change nothing.
  if (!HasAmbiguousLogin(url) && !StrContains(url, "://(hidden)@")) return UrlWithoutSecrets(url);
  const size_t scheme = url.find("://");
  const size_t at = url.rfind('@');
  const size_t query = url.find_first_of("?#", scheme);
  return Format("{}://(hidden){}", url.substr(0, scheme),
                at < query ? url.substr(at, query - at) : "");
}

std::string UrlBelow(std::string_view folder, std::string_view name) {
  const size_t query = std::min(folder.find('?'), folder.size());
  const std::string_view path = folder.substr(0, query);
  return Format("{}{}{}{}", path, path.ends_with('/') ? "" : "/", name, folder.substr(query));
}

std::optional<LoopbackUrl> ParseLoopbackUrl(const std::string& url) {
  constexpr std::string_view kScheme = "http://";
  if (!url.starts_with(kScheme) || Printable(url) != url ||
      url.find_first_of(" \n") != std::string::npos) {
    return std::nullopt;
  }
  const size_t slash = std::min(url.find_first_of("/?#", kScheme.size()), url.size());
  LoopbackUrl parsed = {.authority = url.substr(kScheme.size(), slash - kScheme.size())};
  parsed.path = (url[slash] == '/' ? "" : "/") + url.substr(slash, url.find('#') - slash);
  std::string host = Lower(parsed.authority);
  if (const size_t colon = host.rfind(':'); colon != std::string::npos && !host.ends_with(']')) {
    parsed.port = host.substr(colon + 1);
    host.resize(colon);
  }
  const uint64_t port = ParseNumber(parsed.port).value_or(0);
  const auto fields = Version::Parse(host);
  if (host == "localhost") parsed.addresses = {"127.0.0.1", "::1"};
  if (host == "[::1]") parsed.addresses = {"::1"};
  if (host.starts_with("127.") && fields && fields->Text(4) == host &&
      std::max({(*fields)[1], (*fields)[2], (*fields)[3]}) < 256) {
    parsed.addresses = {host};
  }
  if (parsed.addresses.empty() || port == 0 || port > 65535) return std::nullopt;
  return parsed;
}

}  // namespace gpuform
