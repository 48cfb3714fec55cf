#include "controller/transport/tls_diagnosis.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "common/file.h"
#include "common/openssl.h"
#include "controller/transport/certificate_advice.h"

namespace gpuform::controller {
namespace {

constexpr timeval kSocketTimeout = {3, 0};
// Longer, since an agent that is silent for this long counts as hung, and is restarted.
constexpr timeval kHungTimeout = {10, 0};

Owner<SSL, SSL_free> NewTlsClient(int fd, const Credentials* credentials) {
  const Owner<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_client_method()));
  if (credentials != nullptr) {
    SSL_CTX_use_certificate(context.get(), credentials->certificate.get());
    SSL_CTX_use_PrivateKey(context.get(), KeyFromPem(credentials->key_pem).get());
  }
  // In TLS 1.2 a refused client certificate fails the handshake itself.
  SSL_CTX_set_max_proto_version(context.get(), TLS1_2_VERSION);
  Owner<SSL, SSL_free> ssl(SSL_new(context.get()));
  SSL_set_alpn_protos(ssl.get(), reinterpret_cast<const unsigned char*>("\x02h2"), 3);
  SSL_set_fd(ssl.get(), fd);
  return ssl;
}

}  // namespace

std::optional<Certificate> ShownCertificate(int fd) {
  setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &kHungTimeout, sizeof kHungTimeout);
  const auto ssl = NewTlsClient(fd, nullptr);
  SSL_connect(ssl.get());
  ERR_clear_error();
  X509* shown = SSL_get1_peer_certificate(ssl.get());
  return shown == nullptr ? std::nullopt : std::optional(Certificate(shown));
}

StatusOr<Fd> OpenTcpToAgent(const Host& host) {
  const std::string& address = host.ConnectAddress();
  const int port = host.port;
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    return Unavailable("cannot find the address of {}: {}", address, gai_strerror(code))
        .Fix("Check the name, or give the host an `address` in the inventory.");
  }
  const Owner<addrinfo, freeaddrinfo> owner(found);
  int reason = 0;
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    Fd fd(socket(one->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &kSocketTimeout, sizeof kSocketTimeout);
    setsockopt(fd.get(), SOL_SOCKET, SO_RCVTIMEO, &kSocketTimeout, sizeof kSocketTimeout);
    if (connect(fd.get(), one->ai_addr, one->ai_addrlen) == 0) return fd;
    reason = errno == EINPROGRESS ? ETIMEDOUT : errno;
  }
  return ErrnoError(reason, Format("cannot connect to port {} of {}", port, address))
      .Fix("{}", reason == ECONNREFUSED
                     ? "Start the agent there (systemctl start gpuform-agent), install it with "
                       "`gpuform enroll`, or add --ssh."
                     : "Check that the host is up, and that no firewall blocks the port.");
}

Status DiagnoseConnection(const Host& host, const Credentials& credentials) {
  const std::string& address = host.ConnectAddress();
  ASSIGN_OR_RETURN(const Fd fd, OpenTcpToAgent(host));
  const auto ssl = NewTlsClient(fd.get(), &credentials);
  // As gRPC does, since the name may pick the certificate.
  SSL_set_tlsext_host_name(ssl.get(), host.name.c_str());
  const bool shook_hands = SSL_connect(ssl.get()) == 1;
  ERR_clear_error();

  X509* shown = SSL_get1_peer_certificate(ssl.get());
  if (shown == nullptr) {
    return Unavailable("port {} of {} is open, but no TLS handshake came from it", host.port,
                       address)
        .Fix("Check the port, and that gpuform-agent there is not hung.");
  }
  const Certificate certificate(shown);
  const std::string reissue = Format(
      "Run `gpuform enroll {0}`. Without SSH, run `gpuform cert issue {0}`, copy the three files "
      "to /etc/gpuform/tls there, and restart the agent.",
      host.name);
  if (const Status valid = certificate.Verify(credentials.authority, "the node's certificate");
      !valid.ok()) {
    if (IdOf(valid) == FindingId::kTlsAuthority)
      return Error(valid).Fix("Check the inventory's address. {}", kAskForCertificate);
    return Error(valid).Fix("Check this machine's clock. Else: {}", reissue);
  }
  if (certificate.role() != kNodeRole || !certificate.MatchesHost(host.name)) {
    return Refused("the agent at {} has the certificate of the {} '{}', not of the node '{}'",
                   address, certificate.role(), certificate.name(), host.name)
        .Id(FindingId::kTlsName)
        .Fix("If the inventory's address is right: {}", reissue);
  }
  if (shook_hands) return OkStatus();
  return Refused(
             "the node refuses this controller's certificate: its ca.pem is another "
             "authority's, or one of the two clocks is wrong")
      .Id(FindingId::kTlsRejected)
      .Fix("Check the node's clock and this machine's. Else: {}", reissue);
}

}  // namespace gpuform::controller
