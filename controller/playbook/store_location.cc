#include "controller/playbook/store_location.h"

#include "common/percent_decode.h"
#include "common/text.h"
#include "common/url.h"
#include "common/web_url.h"

namespace gpuform::controller {
namespace {

constexpr std::string_view kS3Scheme = "s3://";
constexpr size_t kMaxStoreUrlLength = 2048;

Status ReadS3Option(const std::string& option, StoreLocation& location) {
  const size_t equals = std::min(option.find('='), option.size());
  const std::string name = option.substr(0, equals);
  const std::string value = PercentDecode(option.substr(std::min(equals + 1, option.size())));
  if (name == "endpoint") {
    const auto url = WebUrl::Parse(value);
    if (!url || url->has_login || value.find_first_of("?*") != std::string::npos)
      return Invalid("its `endpoint` must be like https://s3.example.com, with no login.");
    location.endpoint = value;
    return OkStatus();
  }
  if (name != "region" && name != "profile") {
    return Invalid(
        "an s3:// URL takes only the options `endpoint`, `region` and `profile`. Keys go in "
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
  }
  if (!IsWord(value, "._-+@")) return Invalid("its `{}` must be one word.", name);
  (name == "region" ? location.region : location.profile) = value;
  return OkStatus();
}

StatusOr<StoreLocation> ParseS3Location(const std::string& text) {
  const size_t query = std::min(text.find('?'), text.size());
  const Strings parts = Split(text.substr(0, query).substr(kS3Scheme.size()), "/");
  if (parts.empty() || text[kS3Scheme.size()] == '/' || !IsWord(parts[0], "._-")) {
    return Invalid(
        "write it as s3://BUCKET/PREFIX. A server goes in ?endpoint=URL, and keys go in "
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.");
  }
  StoreLocation location = {.public_url = text, .bucket = parts[0]};
  for (size_t i = 1; i < parts.size(); ++i) {
    if (!IsWord(parts[i], "._-=+") || parts[i] == "." || parts[i] == "..")
      return Invalid("its prefix may have only letters, digits and . _ - = + between slashes.");
    location.prefix += parts[i] + "/";
  }
  for (const std::string& option : Split(text.substr(query), "?&"))
    RETURN_IF_ERROR(ReadS3Option(option, location));
  return location;
}

}  // namespace

StatusOr<StoreLocation> StoreLocation::Parse(const std::string& text) {
  if (text.size() > kMaxStoreUrlLength) return Invalid("this is too long for a store's URL.");
  if (StrContains(text, "${")) return Invalid("variables are not filled in here.");
  if (text.starts_with(kS3Scheme)) return ParseS3Location(text);
  const auto url = WebUrl::Parse(text);
  if (!url || StrContains(url->host, "*") || HasAmbiguousLogin(text)) {
    return Invalid(
        "expected an https://, http:// or s3:// URL, or `none`. In a login, write / as %2F, ? as "
        "%3F, # as %23 and @ as %40.");
  }
  std::string folder = url->WithoutSecrets();
  folder.resize(folder.find_last_not_of('/') + 1);
  return StoreLocation{.public_url = folder, .own_url = text};
}

StatusOr<std::string> ReadStoreSetting(const std::string& text) {
  if (text.empty() || Lower(text) == "none") return "";
  RETURN_IF_ERROR(StoreLocation::Parse(text).status());
  return text;
}

std::string StoreWithoutSecrets(const std::string& text) {
  if (text.empty()) return "";
  return StoreLocation::Parse(text).value_or(StoreLocation()).public_url;
}

}  // namespace gpuform::controller
