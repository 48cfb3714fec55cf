// What is sealed is the key's id, a random nonce, the ciphertext and its tag.
#include "controller/records/key.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "common/openssl.h"
#include "common/sha256.h"

namespace gpuform::controller {
namespace {

// The number is the version of this file's formats.
constexpr char kPemName[] = "GPUFORM RECORDS KEY 1";
constexpr size_t kKeyBytes = 32;
constexpr size_t kIdBytes = 16;
constexpr size_t kNonceBytes = 12;
constexpr size_t kTagBytes = 16;

using Cipher = Owner<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;

const unsigned char* InputBytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

unsigned char* OutputBytes(std::string& text) {
  return reinterpret_cast<unsigned char*>(text.data());
}

StatusOr<std::string> RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  if (RAND_bytes(OutputBytes(bytes), static_cast<int>(count)) == 1) return bytes;
  return Failed("OpenSSL cannot make random numbers");
}

// Encrypts or decrypts `text` in place. Encrypting writes `tag`, and decrypting checks it.
bool RunGcm(bool encrypt, std::string_view key, std::string_view nonce, std::string_view label,
            std::string& text, std::string& tag) {
  const Cipher owner(EVP_CIPHER_CTX_new());
  EVP_CIPHER_CTX* cipher = owner.get();
  int length = 0;
  const auto feed = [&](unsigned char* output, std::string_view input) {
    return EVP_CipherUpdate(cipher, output, &length, InputBytes(input),
                            static_cast<int>(input.size())) == 1;
  };
  const auto move_tag = [&](int direction) {
    return EVP_CIPHER_CTX_ctrl(cipher, direction, kTagBytes, tag.data()) == 1;
  };
  return owner &&
         EVP_CipherInit(cipher, EVP_aes_256_gcm(), InputBytes(key), InputBytes(nonce),
                        encrypt ? 1 : 0) == 1 &&
         feed(nullptr, label) && feed(OutputBytes(text), text) &&
         (encrypt || move_tag(EVP_CTRL_AEAD_SET_TAG)) &&
         EVP_CipherFinal(cipher, OutputBytes(text) + text.size(), &length) == 1 &&
         (!encrypt || move_tag(EVP_CTRL_AEAD_GET_TAG));
}

}  // namespace

RecordsKey::RecordsKey(std::string bytes)
    : bytes_(std::move(bytes)), id_(Sha256Of(kPemName + bytes_).substr(0, kIdBytes)) {}

// HKDF's extraction (RFC 5869), which is enough for one key of the digest's size.
RecordsKey RecordsKey::DerivedFrom(std::string_view secret) {
  std::string bytes(kKeyBytes, '\0');
  HMAC(EVP_sha256(), kPemName, sizeof(kPemName) - 1, InputBytes(secret), secret.size(),
       OutputBytes(bytes), nullptr);
  return RecordsKey(std::move(bytes));
}

std::optional<RecordsKey> RecordsKey::FromPem(const std::string& text) {
  unsigned char* data = nullptr;
  long size = 0;
  std::string no_passphrase;
  const int found = PEM_bytes_read_bio(&data, &size, nullptr, kPemName, BioForReading(text).get(),
                                       nullptr, no_passphrase.data());
  // An error left in the thread's queue would be blamed on its next use of OpenSSL.
  ERR_clear_error();
  if (found != 1) return std::nullopt;
  std::string bytes(reinterpret_cast<const char*>(data), size);
  OPENSSL_free(data);
  if (bytes.size() != kKeyBytes) return std::nullopt;
  return RecordsKey(std::move(bytes));
}

std::string RecordsKey::Pem() const {
  return CaptureBioOutput(
      [&](BIO* bio) { PEM_write_bio(bio, kPemName, "", InputBytes(bytes_), kKeyBytes); });
}

StatusOr<std::string> RecordsKey::Seal(std::string_view plain, std::string_view label) const {
  ASSIGN_OR_RETURN(const std::string nonce, RandomBytes(kNonceBytes));
  std::string text(plain);
  std::string tag(kTagBytes, '\0');
  if (!RunGcm(true, bytes_, nonce, label, text, tag)) return Failed("OpenSSL cannot encrypt");
  return id_ + nonce + text + tag;
}

bool RecordsKey::Fits(std::string_view sealed) const { return sealed.starts_with(id_); }

std::optional<std::string> RecordsKey::Open(std::string_view sealed, std::string_view label) const {
  constexpr size_t kHeadBytes = kIdBytes + kNonceBytes;
  if (!Fits(sealed) || sealed.size() < kHeadBytes + kTagBytes) return std::nullopt;
  std::string text(sealed.substr(kHeadBytes, sealed.size() - kHeadBytes - kTagBytes));
  std::string tag(sealed.substr(sealed.size() - kTagBytes));
  if (!RunGcm(false, bytes_, sealed.substr(kIdBytes, kNonceBytes), label, text, tag))
    return std::nullopt;
  return text;
}

}  // namespace gpuform::controller
