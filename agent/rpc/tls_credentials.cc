#include "agent/rpc/tls_credentials.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/server_credentials.h>

#include <mutex>

#include "agent/rpc/guard.h"
#include "common/file.h"
#include "common/openssl.h"

namespace gpuform::agent {
namespace {

// gRPC's C++ API can only poll the certificate's files on a timer. Its C API asks at each
// handshake.
class RenewableCredentials final : public grpc::ServerCredentials {
 public:
  explicit RenewableCredentials(Credentials initial)
      : folder_(initial.folder), current_(std::move(initial)) {}

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    const Owner<grpc_server_credentials, grpc_server_credentials_release> credentials(
        grpc_ssl_server_credentials_create_with_options(
            grpc_ssl_server_credentials_create_options_using_config_fetcher(
                GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
                [](void* self, grpc_ssl_server_certificate_config** config) {
                  *config = static_cast<RenewableCredentials*>(self)->LoadNewConfig();
                  return *config == nullptr ? GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED
                                            : GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
                },
                this)));
    grpc_server_credentials_set_auth_metadata_processor(credentials.get(),
                                                        {CheckCallHeaders, nullptr, this});
    return grpc_server_add_http2_port(server, address.c_str(), credentials.get());
  }

  // gRPC calls this with the headers of each call, and reads no message of one that it refuses.
  static void CheckCallHeaders(void* self, grpc_auth_context* context,
                               const grpc_metadata* /*headers*/, size_t /*count*/,
                               grpc_process_auth_metadata_done_cb done, void* call) {
    const Status trusted = static_cast<RenewableCredentials*>(self)->CheckPeer(*context);
    // Abseil and gRPC number their status codes alike.
    done(call, nullptr, 0, nullptr, 0, static_cast<grpc_status_code>(trusted.code()),
         MessageOf(trusted).c_str());
  }

  Status CheckPeer(const grpc_auth_context& context) const {
    auto pems =
        grpc_auth_context_find_properties_by_name(&context, GRPC_X509_PEM_CERT_PROPERTY_NAME);
    const grpc_auth_property* pem = grpc_auth_property_iterator_next(&pems);
    if (pem == nullptr) return absl::UnauthenticatedError("the caller showed no certificate");
    const auto peer = Certificate::FromPem(std::string(pem->value, pem->value_length));
    if (!peer.ok()) return absl::UnauthenticatedError(MessageOf(peer.status()));
    return CheckStillTrusted(*peer, folder_).status();
  }

  // Called at each handshake. Returns null to keep the current certificate, which it also does if
  // the stored one is not valid.
  grpc_ssl_server_certificate_config* LoadNewConfig() {
    const std::lock_guard lock(mutex_);
    if (!presented_pem_.empty()) {
      const auto stored = ReadFile(current_.folder + Credentials::kCertificateFile);
      if (!stored.ok() || *stored == presented_pem_) return nullptr;
      const auto next = Credentials::Load(current_.folder);
      if (!next.ok() || !next->Verify().ok() || next->certificate.Pem() == presented_pem_)
        return nullptr;
      current_ = *next;
    }
    presented_pem_ = current_.certificate.Pem();
    const grpc_ssl_pem_key_cert_pair pair = {current_.key_pem.c_str(), presented_pem_.c_str()};
    return grpc_ssl_server_certificate_config_create(current_.authority.Pem().c_str(), &pair, 1);
  }

  const std::string folder_;
  std::mutex mutex_;
  Credentials current_;
  // The certificate that gRPC has been given. Empty before the first handshake.
  std::string presented_pem_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> MakeRenewableTls(const Credentials& initial) {
  return std::make_shared<RenewableCredentials>(initial);
}

}  // namespace gpuform::agent
