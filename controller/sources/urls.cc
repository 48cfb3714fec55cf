// The functions of download.h that parse and build URLs.
#include <curl/curl.h>

#include <memory>

#include "absl/strings/str_replace.h"
#include "common/text.h"
#include "controller/sources/download.h"

namespace gpuform::controller {
namespace {

using Url = std::unique_ptr<CURLU, void (*)(CURLU*)>;

// Sets a whole URL, or follows a link from the one that is set. Some versions of libcurl refuse a
// space and others pass it on, so it is escaped here.
bool SetUrl(const Url& url, const std::string& text) {
  const std::string escaped = absl::StrReplaceAll(text, {{" ", "%20"}});
  return curl_url_set(url.get(), CURLUPART_URL, escaped.c_str(), 0) == CURLUE_OK;
}

Url ParseUrl(const std::string& text) {
  Url url(curl_url(), curl_url_cleanup);
  if (!SetUrl(url, text)) url.reset();
  return url;
}

std::string Part(const Url& url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (!url || curl_url_get(url.get(), part, &text, flags) != CURLUE_OK) return "";
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text;
}

}  // namespace

std::string ToUrl(const std::string& location) {
  if (!location.starts_with('/')) return location;
  std::string url = "file://";
  for (const char c : location) {
    url += IsWord({&c, 1}, "/._-") ? std::string(1, c) : Format("%{:02X}", static_cast<uint8_t>(c));
  }
  return url;
}

std::string LocalPath(const std::string& url) {
  return url.starts_with("file:") ? Part(ParseUrl(url), CURLUPART_PATH, CURLU_URLDECODE) : "";
}

std::string ResolveLink(const std::string& base, const std::string& link) {
  const Url from = ParseUrl(base);
  const Url to = ParseUrl(base);
  if (!to || !SetUrl(to, link)) return "";
  const auto same = [&](CURLUPart part) { return Part(from, part) == Part(to, part); };
  if (Part(to, CURLUPART_SCHEME) == "file" && !same(CURLUPART_SCHEME)) return "";
  if (same(CURLUPART_SCHEME) && same(CURLUPART_HOST) && same(CURLUPART_PORT)) {
    for (const CURLUPart part : {CURLUPART_USER, CURLUPART_PASSWORD}) {
      const std::string secret = Part(from, part);
      if (!secret.empty() && Part(to, part).empty())
        curl_url_set(to.get(), part, secret.c_str(), 0);
    }
  }
  return Part(to, CURLUPART_URL);
}

}  // namespace gpuform::controller
