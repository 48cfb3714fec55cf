#include "common/web_url.h"

#include "common/format.h"
#include "common/text.h"

namespace gpuform {
namespace {

uint16_t UsualPortOf(std::string_view scheme) { return scheme == "https" ? 443 : 80; }

bool IsUrlHost(std::string_view host) {
  if (!host.starts_with('[')) return IsWord(host, "._-*");
  return host.ends_with(']') && IsWord(host.substr(1, host.size() - 2), ":.");
}

}  // namespace

std::optional<WebUrl> WebUrl::Parse(std::string_view text) {
  const size_t scheme_end = text.find("://");
  const bool has_odd_character =
      Any(text, [](unsigned char c) { return c <= ' ' || c > '~' || c == '\\' || c == '#'; });
  if (scheme_end == std::string_view::npos || has_odd_character) return std::nullopt;
  WebUrl url = {.scheme = Lower(text.substr(0, scheme_end))};
  if (url.scheme != "http" && url.scheme != "https") return std::nullopt;

  const std::string_view place = text.substr(0, text.find('?')).substr(scheme_end + 3);
  std::string_view authority = place.substr(0, place.find('/'));
  url.path = place.substr(authority.size());
  url.has_login = StrContains(authority, "@");
  authority.remove_prefix(authority.find('@') + 1);

  uint64_t port = UsualPortOf(url.scheme);
  const size_t colon = authority.rfind(':');
  if (colon != std::string_view::npos && !authority.ends_with(']')) {
    port = ParseNumber(authority.substr(colon + 1)).value_or(0);
    authority = authority.substr(0, colon);
  }
  if (port == 0 || port > UINT16_MAX || !IsUrlHost(authority)) return std::nullopt;
  url.host = Lower(authority);
  url.port = static_cast<uint16_t>(port);
  return url;
}

std::string WebUrl::HostAndPort() const {
  return port == UsualPortOf(scheme) ? host : Format("{}:{}", host, port);
}

}  // namespace gpuform
