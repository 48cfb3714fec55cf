#include "common/sha256.h"

#include <openssl/evp.h>

#include <array>
#include <cstdlib>

#include "common/file.h"

namespace gpuform {

constexpr std::string_view kHexDigits = "0123456789abcdef";

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // Nothing may be installed unchecked, so there is no way to go on without it.
  if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) std::abort();
}

void Sha256::Add(std::string_view data) {
  EVP_DigestUpdate(context_.get(), data.data(), data.size());
}

void Sha256::AddField(std::string_view field) {
  Add(std::to_string(field.size()) + ":");
  Add(field);
}

std::string Sha256::Finish() {
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
  std::string hex;
  for (const unsigned char byte : digest) hex += {kHexDigits[byte >> 4], kHexDigits[byte & 15]};
  return hex;
}

std::string Sha256Of(std::string_view data) {
  Sha256 hash;
  hash.Add(data);
  return hash.Finish();
}

StatusOr<std::string> Sha256OfFile(const std::string& path) {
  Sha256 hash;
  RETURN_IF_ERROR(StreamFile(path, [&](std::string_view chunk) {
    hash.Add(chunk);
    return OkStatus();
  }));
  return hash.Finish();
}

bool IsSha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of(kHexDigits) == std::string_view::npos;
}

}  // namespace gpuform
