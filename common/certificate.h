// The fleet's X.509 certificates. The subject's CN names the holder and its OU is the role.
#pragma once

#include <ctime>
#include <memory>
#include <string>

#include "common/status.h"

struct x509_st;

namespace gpuform {

// An operator may change nodes, a viewer may only read them, and a node's certificate is the
// agent's.
inline constexpr char kOperatorRole[] = "operator";
inline constexpr char kViewerRole[] = "viewer";
inline constexpr char kNodeRole[] = "node";

// A parsed certificate. Immutable, so copies share it and any thread may use it.
class Certificate {
 public:
  // Parses the first certificate in `pem`. InvalidArgument if there is none.
  static StatusOr<Certificate> FromPem(const std::string& pem);
  // Takes ownership of `certificate`.
  explicit Certificate(x509_st* certificate);

  x509_st* get() const { return certificate_.get(); }
  std::string name() const;
  std::string role() const;
  std::time_t expires() const;
  std::string Pem() const;
  // Whether a TLS client that asked for `host`, a name or an IP address, would accept it.
  bool MatchesHost(const std::string& host) const;
  // OK if `authority` signed it and both are valid now. Otherwise the error's id is tls.authority
  // or tls.expired, and its message begins with `what`, which describes this certificate.
  Status Verify(const Certificate& authority, const std::string& what) const;

 private:
  std::shared_ptr<x509_st> certificate_;
};

// The contents of the three PEM files that one side of a connection needs.
struct Credentials {
  static constexpr char kAuthorityFile[] = "/ca.pem";
  static constexpr char kCertificateFile[] = "/cert.pem";
  static constexpr char kKeyFile[] = "/key.pem";

  // Reads them from `folder`. Checks that the key belongs to the certificate, but not who signed
  // the certificate or whether it has expired.
  static StatusOr<Credentials> Load(const std::string& folder);
  // Verifies `certificate` against `authority`.
  Status Verify() const;

  std::string folder;
  Certificate authority;
  Certificate certificate;
  std::string key_pem;
};

}  // namespace gpuform
