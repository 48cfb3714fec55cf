// The fleet's X.509 certificates. The subject's CN names the holder and its OU is the role.
#pragma once

#include <ctime>
#include <memory>
#include <string>

#include "common/status.h"

struct x509_st;

namespace gpuform {

inline constexpr char kOperatorRole[] = "operator";
inline constexpr char kViewerRole[] = "viewer";
inline constexpr char kNodeRole[] = "node";

// Immutable; copies share one certificate.
class Certificate {
 public:
  static StatusOr<Certificate> FromPem(const std::string& pem);
  // Takes ownership.
  explicit Certificate(x509_st* certificate);

  x509_st* get() const { return certificate_.get(); }
  std::string name() const;
  std::string role() const;
  std::time_t expires() const;
  std::string Pem() const;
  // Whether a TLS client that asked for `host`, a name or an IP address, would accept it.
  bool IsFor(const std::string& host) const;
  // OK if `authority` signed it and it is valid now. Otherwise the id is tls.authority or
  // tls.expired, and the message begins with `what`.
  Status Verify(const Certificate& authority, const std::string& what) const;

 private:
  std::shared_ptr<x509_st> certificate_;
};

// The three PEM files that one side of a connection needs.
struct Credentials {
  static constexpr char kAuthorityFile[] = "/ca.pem";
  static constexpr char kCertificateFile[] = "/cert.pem";
  static constexpr char kKeyFile[] = "/key.pem";

  // Checks that the key fits the certificate, but not who signed it or when.
  static StatusOr<Credentials> Load(const std::string& folder);
  // Certificate::Verify against their own authority.
  Status Verify() const;

  std::string folder;
  Certificate authority;
  Certificate certificate;
  std::string key_pem;
};

}  // namespace gpuform
