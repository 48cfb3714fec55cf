#include "agent/rpc/listener.h"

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

// gRPC's C++ interface can only poll the files, so this uses the C one.
class Listener final : public grpc::ServerCredentials {
 public:
  explicit Listener(Credentials first) : folder_(first.folder), current_(std::move(first)) {}

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    const Owner<grpc_server_credentials, grpc_server_credentials_release> credentials(
        grpc_ssl_server_credentials_create_with_options(
            grpc_ssl_server_credentials_create_options_using_config_fetcher(
                GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
                [](void* self, grpc_ssl_server_certificate_config** config) {
                  *config = static_cast<Listener*>(self)->Fetch();
                  return *config == nullptr ? GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED
                                            : GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
                },
                this)));
    grpc_server_credentials_set_auth_metadata_processor(credentials.get(),
                                                        {ScreenCall, nullptr, this});
    return grpc_server_add_http2_port(server, address.c_str(), credentials.get());
  }

  // gRPC calls this with the headers of each call, and reads no message of one that it refuses.
  static void ScreenCall(void* self, grpc_auth_context* context, const grpc_metadata* /*headers*/,
                         size_t /*count*/, grpc_process_auth_metadata_done_cb done, void* call) {
    const Status trusted = static_cast<Listener*>(self)->CheckPeer(*context);
    done(call, nullptr, 0, nullptr, 0, trusted.ok() ? GRPC_STATUS_OK : GRPC_STATUS_UNAUTHENTICATED,
         MessageOf(trusted).c_str());
  }

  Status CheckPeer(const grpc_auth_context& context) const {
    auto pems =
        grpc_auth_context_find_properties_by_name(&context, GRPC_X509_PEM_CERT_PROPERTY_NAME);
    const grpc_auth_property* pem = grpc_auth_property_iterator_next(&pems);
    if (pem == nullptr) return absl::UnauthenticatedError("the caller showed no certificate");
    ASSIGN_OR_RETURN(const Certificate peer,
                     Certificate::FromPem(std::string(pem->value, pem->value_length)));
    return CheckStillTrusted(peer, folder_).status();
  }

  // Null if there is nothing new.
  grpc_ssl_server_certificate_config* Fetch() {
    const std::lock_guard lock(mutex_);
    if (!shown_.empty()) {
      const auto stored = ReadFile(current_.folder + Credentials::kCertificateFile);
      if (!stored.ok() || *stored == shown_) return nullptr;
      const auto next = Credentials::Load(current_.folder);
      if (!next.ok() || !next->Verify().ok() || next->certificate.Pem() == shown_) return nullptr;
      current_ = *next;
    }
    shown_ = current_.certificate.Pem();
    const grpc_ssl_pem_key_cert_pair pair = {current_.key_pem.c_str(), shown_.c_str()};
    return grpc_ssl_server_certificate_config_create(current_.authority.Pem().c_str(), &pair, 1);
  }

  const std::string folder_;
  std::mutex mutex_;
  Credentials current_;
  std::string shown_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> RenewableTls(const Credentials& first) {
  return std::make_shared<Listener>(first);
}

}  // namespace gpuform::agent
