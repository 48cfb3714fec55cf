#include "common/certificate.h"

#include <openssl/x509v3.h>

#include <array>

#include "common/file.h"
#include "common/openssl.h"
#include "common/text.h"

namespace gpuform {
namespace {

std::string SubjectField(X509* certificate, int field) {
  std::array<char, 256> text{};
  X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), field, text.data(), text.size());
  return Printable(text.data());
}

std::time_t ToTime(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return timegm(&parts);
}

StatusOr<Certificate> LoadCertificate(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string pem, ReadFile(path));
  auto certificate = Certificate::FromPem(pem);
  if (!certificate.ok()) return Error(certificate.status()).In(path);
  return certificate;
}

}  // namespace

StatusOr<Certificate> Certificate::FromPem(const std::string& pem) {
  X509* certificate = PEM_read_bio_X509(BioForReading(pem).get(), nullptr, nullptr, nullptr);
  if (certificate == nullptr) return Invalid("not a PEM certificate");
  return Certificate(certificate);
}

Certificate::Certificate(X509* certificate) : certificate_(certificate, X509_free) {}

std::string Certificate::name() const { return SubjectField(get(), NID_commonName); }
std::string Certificate::role() const { return SubjectField(get(), NID_organizationalUnitName); }
std::time_t Certificate::expires() const { return ToTime(X509_get0_notAfter(get())); }

std::string Certificate::Pem() const {
  return CaptureBioOutput([&](BIO* bio) { PEM_write_bio_X509(bio, get()); });
}

bool Certificate::MatchesHost(const std::string& host) const {
  return X509_check_ip_asc(get(), host.c_str(), 0) == 1 ||
         X509_check_host(get(), host.c_str(), host.size(), 0, nullptr) == 1;
}

Status Certificate::Verify(const Certificate& authority, const std::string& what) const {
  if (X509_verify(get(), X509_get0_pubkey(authority.get())) != 1) {
    return Refused("{} is from another certificate authority, not from '{}'", what,
                   authority.name())
        .Id(FindingId::kTlsAuthority);
  }
  const std::time_t now = std::time(nullptr);
  if (now > expires()) {
    return Refused("{} expired at {}", what, Timestamp(expires())).Id(FindingId::kTlsExpired);
  }
  if (now > authority.expires()) {
    return Refused("{} is from an authority that expired at {}", what,
                   Timestamp(authority.expires()))
        .Id(FindingId::kTlsExpired);
  }
  if (const std::time_t start = ToTime(X509_get0_notBefore(get())); now < start) {
    return Refused("{} is not valid until {}, and this machine's clock says {}", what,
                   Timestamp(start), Timestamp(now))
        .Id(FindingId::kTlsExpired);
  }
  return OkStatus();
}

StatusOr<Credentials> Credentials::Load(const std::string& folder) {
  ASSIGN_OR_RETURN(const Certificate certificate, LoadCertificate(folder + kCertificateFile));
  ASSIGN_OR_RETURN(const Certificate authority, LoadCertificate(folder + kAuthorityFile));
  ASSIGN_OR_RETURN(const std::string key_pem, ReadFile(folder + kKeyFile));
  const PrivateKey key = KeyFromPem(key_pem);
  if (!key || X509_check_private_key(certificate.get(), key.get()) != 1) {
    return Invalid("{}{} is not the key of {}{}", folder, kKeyFile, folder, kCertificateFile);
  }
  return Credentials{folder, authority, certificate, key_pem};
}

Status Credentials::Verify() const {
  return certificate.Verify(authority, Format("the certificate {}{}", folder, kCertificateFile));
}

}  // namespace gpuform
