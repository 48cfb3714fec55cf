#include "controller/watch/webhook.h"

#include <curl/curl.h>

#include <memory>

#include "common/protocol.h"
#include "common/sha256.h"
#include "controller/sources/download.h"

namespace gpuform::controller {

StatusOr<Webhook> Webhook::At(const std::string& url, const std::string& origin) {
  if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) return Failed("cannot start libcurl");
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  char* server = nullptr;
  if (!(url.starts_with("https://") || url.starts_with("http://")) ||
      curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parsed.get(), CURLUPART_HOST, &server, 0) != CURLUE_OK) {
    return Invalid("{} does not hold a webhook's URL", origin)
        .Fix("It must be one https:// or http:// URL, and nothing else.");
  }
  const std::unique_ptr<char, void (*)(void*)> owner(server, curl_free);
  return Webhook(url, server);
}

std::string Webhook::Fingerprint() const { return Sha256Of(url_).substr(0, 6); }

Webhook::Answer Webhook::Post(const std::string& body) const {
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(curl_slist_append(nullptr, "Content-Type: application/json"), "Expect:"),
      curl_slist_free_all);
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(curl.get(), option, value);
  };
  set(CURLOPT_URL, url_.c_str());
  set(CURLOPT_POSTFIELDS, body.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_USERAGENT, Format("gpuform/{}", ProgramVersion()).c_str());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT, 10L);
  set(CURLOPT_WRITEFUNCTION, +[](char*, size_t, size_t size, void*) { return size; });
  if (const std::string bundle = CaBundle({}); !bundle.empty()) set(CURLOPT_CAINFO, bundle.c_str());
  // Only libcurl's short message is used, since its longer one and the server's can quote the URL.
  if (const CURLcode code = curl_easy_perform(curl.get()); code != CURLE_OK) {
    return {Unavailable("{}", curl_easy_strerror(code))};
  }
  int64_t http = 0;
  curl_off_t pause = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &http);
  curl_easy_getinfo(curl.get(), CURLINFO_RETRY_AFTER, &pause);
  if (http / 100 == 2) return {};
  if (http == 400 || http == 413 || http == 422) return {Invalid("it answered HTTP {}", http)};
  // Even a wrong URL is worth another try: the message can wait until that is put right.
  return {Unavailable("it answered HTTP {}", http), std::chrono::seconds(pause)};
}

}  // namespace gpuform::controller
