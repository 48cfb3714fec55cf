#include "controller/web/access.h"

#include <openssl/crypto.h>

#include "common/certificate.h"
#include "common/openssl.h"
#include "common/sha256.h"
#include "common/text.h"

namespace gpuform::controller {
namespace {

constexpr size_t kMinTokenLength = 16;
constexpr size_t kMaxTokenLength = 1024;
constexpr size_t kMaxFileBytes = 1 << 20;

StatusOr<TlsIdentity> LoadIdentity(const std::string& certificate_file,
                                   const std::string& key_file) {
  TlsIdentity identity;
  ASSIGN_OR_RETURN(identity.certificates, ReadFile(certificate_file, kMaxFileBytes));
  ASSIGN_OR_RETURN(identity.key, ReadFile(key_file, kMaxFileBytes));
  const auto certificate = Certificate::FromPem(identity.certificates);
  if (!certificate.ok()) return Error(certificate.status()).In(certificate_file);
  const PrivateKey key = KeyFromPem(identity.key);
  if (!key) return Invalid("{}: not a PEM key, or one with a passphrase", key_file);
  if (X509_check_private_key(certificate->get(), key.get()) != 1)
    return Invalid("{} is not the key of {}", key_file, certificate_file);
  if (certificate->expires() < std::time(nullptr))
    return Invalid("{} expired at {}", certificate_file, Timestamp(certificate->expires()));
  return identity;
}

StatusOr<std::string> LoadTokenHash(const std::string& file) {
  ASSIGN_OR_RETURN(const std::string content, ReadFile(file, kMaxFileBytes));
  const std::string_view token = Trim(content);
  if (token.size() < kMinTokenLength || token.size() > kMaxTokenLength ||
      !IsWord(token, "-._~+/=")) {
    return Invalid("{}: a token is one line of {} to {} letters, digits and -._~+/=", file,
                   kMinTokenLength, kMaxTokenLength)
        .Fix("(umask 077; openssl rand -hex 32 > {})", file);
  }
  return Sha256Of(token);
}

}  // namespace

StatusOr<WebAccess> WebAccess::Load(const DashboardOptions& options, const ListenAddress& address) {
  Strings missing;
  if (options.certificate_file.empty()) missing.emplace_back("--tls-cert FILE");
  if (options.key_file.empty()) missing.emplace_back("--tls-key FILE");
  const size_t missing_for_tls = missing.size();
  if (options.token_file.empty()) missing.emplace_back("--token-file FILE");
  if (!IsLoopback(address.ip) && !missing.empty()) {
    return Invalid("other machines can reach {}, so the dashboard needs TLS and a token there",
                   address.Text())
        .Fix("Add {}; or listen on 127.0.0.1, and forward the port with ssh -L.",
             Join(missing, " "));
  }
  if (missing_for_tls == 1)
    return Invalid("TLS needs a certificate and its key").Fix("Add {}.", missing[0]);
  WebAccess access;
  if (missing_for_tls == 0) {
    ASSIGN_OR_RETURN(access.identity_, LoadIdentity(options.certificate_file, options.key_file));
  }
  if (!options.token_file.empty()) {
    ASSIGN_OR_RETURN(access.token_sha256_, LoadTokenHash(options.token_file));
  }
  return access;
}

bool WebAccess::AcceptsHost(const std::string& host_header) const {
  if (!token_sha256_.empty()) return true;
  // Any port will do, since a forwarded one may differ from ours.
  return IsLoopback(host_header.starts_with('[') ? host_header.substr(1, host_header.find(']') - 1)
                                                 : host_header.substr(0, host_header.find(':')));
}

bool WebAccess::AcceptsAuthorization(const std::string& header) const {
  if (token_sha256_.empty()) return true;
  const Strings words = Split(header, " ");
  if (words.size() != 2 || Lower(words[0]) != "bearer") return false;
  return CRYPTO_memcmp(Sha256Of(words[1]).data(), token_sha256_.data(), token_sha256_.size()) == 0;
}

}  // namespace gpuform::controller
