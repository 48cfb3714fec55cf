// A strict reader of http:// and https:// URLs. It refuses what two parsers could read differently,
// so that a decision about a URL's host holds for the library that then connects to it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpuform {

struct WebUrl {
  // Returns nothing for any other text. The host may have a *, so that a pattern can be read too.
  static std::optional<WebUrl> Parse(std::string_view text);

  // As in a Host header: without the scheme's usual port.
  std::string HostAndPort() const;
  // The URL without its login and query, either of which can be a secret.
  std::string WithoutSecrets() const { return scheme + "://" + HostAndPort() + path; }

  std::string scheme;
  bool has_login = false;
  // In lower case. An IPv6 address keeps its brackets.
  std::string host;
  uint16_t port = 0;
  // As it was written. Empty, or starting with a slash.
  std::string path;
};

}  // namespace gpuform
