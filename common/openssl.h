// RAII owners for OpenSSL's handles, and conversions to and from PEM.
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

// A unique_ptr that frees a C handle with the library's own function: Owner<BIO, BIO_free>.
template <typename Handle, auto Free>
using Owner = std::unique_ptr<Handle, FreeWith<Free>>;

using Bio = Owner<BIO, BIO_free>;
using PrivateKey = Owner<EVP_PKEY, EVP_PKEY_free>;

// Returns a BIO that reads `text`, which must outlive it.
inline Bio BioForReading(const std::string& text) {
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// Calls `write` with a memory BIO, and returns what it wrote.
template <typename Write>
std::string CaptureBioOutput(Write write) {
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
      PEM_read_bio_PrivateKey(BioForReading(pem).get(), nullptr, nullptr, no_passphrase.data()));
}

// The public half of `key`, as PEM.
inline std::string PublicPem(EVP_PKEY* key) {
  return CaptureBioOutput([&](BIO* bio) { PEM_write_bio_PUBKEY(bio, key); });
}

}  // namespace gpuform
