// Owners for OpenSSL's handles, and PEM in and out of them.
#pragma once

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>
#include <string>

namespace gpuform {

template <auto Free>
struct FreeWith {
  template <typename Handle>
  void operator()(Handle* handle) const {
    Free(handle);
  }
};

template <typename Handle, auto Free>
using Owner = std::unique_ptr<Handle, FreeWith<Free>>;

using Bio = Owner<BIO, BIO_free>;
using PrivateKey = Owner<EVP_PKEY, EVP_PKEY_free>;

// `text` must outlive the result.
inline Bio ReadFrom(const std::string& text) {
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// What `write` puts into the BIO that it is given.
template <typename Write>
std::string WrittenBy(Write write) {
  const Bio bio(BIO_new(BIO_s_mem()));
  write(bio.get());
  char* data = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(bio.get(), &data));
  return {data, size};
}

// Null if `pem` is not an unencrypted key.
inline PrivateKey KeyFromPem(const std::string& pem) {
  std::string no_passphrase;
  return PrivateKey(
      PEM_read_bio_PrivateKey(ReadFrom(pem).get(), nullptr, nullptr, no_passphrase.data()));
}

inline std::string PublicPem(EVP_PKEY* key) {
  return WrittenBy([&](BIO* bio) { PEM_write_bio_PUBKEY(bio, key); });
}

}  // namespace gpuform
