#include "controller/artifacts/s3_signing.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "absl/strings/escaping.h"
#include "common/format.h"
#include "common/sha256.h"
#include "common/text.h"

namespace gpuform::controller {
namespace {

constexpr char kSigningAlgorithm[] = "AWS4-HMAC-SHA256";

std::string HmacSha256(const std::string& key, const std::string& text) {
  std::string mac(SHA256_DIGEST_LENGTH, '\0');
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
       reinterpret_cast<const uint8_t*>(text.data()), text.size(),
       reinterpret_cast<uint8_t*>(mac.data()), nullptr);
  return mac;
}

// Escapes all but letters, digits and the characters in `kept`.
std::string EscapeForS3(const std::string& text, std::string_view kept = "-_.~") {
  std::string escaped;
  for (const char c : text) {
    escaped +=
        IsWord({&c, 1}, kept) ? std::string(1, c) : Format("%{:02X}", static_cast<uint8_t>(c));
  }
  return escaped;
}

std::string CanonicalQuery(const std::map<std::string, std::string>& query) {
  Strings pairs;
  for (const auto& [name, value] : query) pairs.push_back(name + "=" + EscapeForS3(value));
  return Join(pairs, "&");
}

}  // namespace

std::string SignS3Url(S3Call call, const S3Keys& keys, const std::string& region, std::time_t from,
                      std::chrono::seconds lifetime) {
  call.object.path = EscapeForS3(call.object.path, "-_.~/");
  const std::string url = call.object.WithoutSecrets();
  if (keys.id.empty()) return call.query.empty() ? url : url + "?" + CanonicalQuery(call.query);

  const std::string date = Join(Split(Timestamp(from), "-:"), "");
  const Strings scope = {date.substr(0, 8), region, "s3", "aws4_request"};
  call.query["X-Amz-Algorithm"] = kSigningAlgorithm;
  call.query["X-Amz-Credential"] = keys.id + "/" + Join(scope, "/");
  call.query["X-Amz-Date"] = date;
  call.query["X-Amz-Expires"] = std::to_string(lifetime.count());
  call.query["X-Amz-SignedHeaders"] = "host";
  if (!keys.session_token.empty()) call.query["X-Amz-Security-Token"] = keys.session_token;

  const std::string query = CanonicalQuery(call.query);
  const std::string request = Format("{}\n{}\n{}\nhost:{}\n\nhost\nUNSIGNED-PAYLOAD", call.method,
                                     call.object.path, query, call.object.HostAndPort());
  std::string key = "AWS4" + keys.secret;
  for (const std::string& part : scope) key = HmacSha256(key, part);
  const std::string signature = HmacSha256(
      key, Format("{}\n{}\n{}\n{}", kSigningAlgorithm, date, Join(scope, "/"), Sha256Of(request)));
  return Format("{}?{}&X-Amz-Signature={}", url, query, absl::BytesToHexString(signature));
}

}  // namespace gpuform::controller
