// A clock that is far ahead makes the controller renew its certificate, with a date that no node
// accepts. The one that was replaced is kept for when the clock is right again.
#pragma once

#include "common/certificate.h"
#include "common/file.h"
#include "common/openssl.h"

namespace gpuform::controller {

inline constexpr char kEarlierCertificateFile[] = "/cert.earlier.pem";

// Gives `own` its earlier certificate if only that one is valid, and is for the same key.
inline void FallBackOnEarlierCertificate(Credentials& own) {
  if (IdOf(own.Verify()) != FindingId::kTlsExpired) return;
  const auto earlier =
      Certificate::FromPem(ReadFile(own.folder + kEarlierCertificateFile).value_or(""));
  if (earlier.ok() && earlier->Verify(own.authority, "it").ok() &&
      EVP_PKEY_eq(X509_get0_pubkey(earlier->get()), X509_get0_pubkey(own.certificate.get())) == 1) {
    own.certificate = *earlier;
  }
}

}  // namespace gpuform::controller
