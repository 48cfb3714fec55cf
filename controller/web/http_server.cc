#include "controller/web/http_server.h"

#include <microhttpd.h>

#include "common/text.h"

namespace gpuform::controller {
namespace {

constexpr unsigned kThreads = 2;
constexpr unsigned kMaxConnections = 512;
constexpr unsigned kIdleSeconds = 20;
constexpr char kTlsVersions[] = "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2";

MHD_Result AddField(void* fields, MHD_ValueKind /*kind*/, const char* name, const char* value) {
  static_cast<HttpFields*>(fields)->emplace(Lower(name), value == nullptr ? "" : value);
  return MHD_YES;
}

MHD_Result Answer(void* handler, MHD_Connection* connection, const char* path, const char* method,
                  const char* /*version*/, const char* /*upload*/, size_t* /*upload_size*/,
                  void** seen) {
  WebRequest request{.method = method, .path = path};
  MHD_get_connection_values(connection, MHD_HEADER_KIND, AddField, &request.headers);
  // libmicrohttpd calls this once for the headers, and again when the request is complete. An
  // answer at the first call closes the connection, which is wanted only for a request with a body.
  if (*seen == nullptr && !request.headers.contains("content-length") &&
      !request.headers.contains("transfer-encoding")) {
    *seen = handler;
    return MHD_YES;
  }
  MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, AddField, &request.query);
  WebResponse answer = (*static_cast<HttpServer::Handler*>(handler))(request);
  const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> response(
      MHD_create_response_from_buffer(answer.body.size(), answer.body.data(),
                                      MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (!response) return MHD_NO;
  for (const auto& [name, value] : answer.headers)
    MHD_add_response_header(response.get(), name.c_str(), value.c_str());
  return MHD_queue_response(connection, answer.status, response.get());
}

}  // namespace

std::string WebRequest::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpServer::HttpServer(TlsIdentity identity, Handler handler)
    : identity_(std::move(identity)),
      handler_(std::move(handler)),
      daemon_(nullptr, MHD_stop_daemon) {}

StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Fd listener, TlsIdentity identity,
                                                        Handler handler) {
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(identity), std::move(handler)));
  std::vector<MHD_OptionItem> options = {{MHD_OPTION_LISTEN_SOCKET, listener.Release()},
                                         {MHD_OPTION_THREAD_POOL_SIZE, kThreads},
                                         {MHD_OPTION_CONNECTION_LIMIT, kMaxConnections},
                                         {MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds}};
  const auto add_text = [&](MHD_OPTION option, const char* text) {
    options.push_back({option, 0, const_cast<char*>(text)});
  };
  const bool tls = !server->identity_.key.empty();
  if (tls) {
    add_text(MHD_OPTION_HTTPS_MEM_CERT, server->identity_.certificates.c_str());
    add_text(MHD_OPTION_HTTPS_MEM_KEY, server->identity_.key.c_str());
    add_text(MHD_OPTION_HTTPS_PRIORITIES, kTlsVersions);
  }
  options.push_back({MHD_OPTION_END});
  // poll() and not select(), since a large fleet's streams use up the descriptors below 1024.
  const unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | (tls ? MHD_USE_TLS : 0);
  server->daemon_.reset(MHD_start_daemon(flags, 0, nullptr, nullptr, Answer, &server->handler_,
                                         MHD_OPTION_ARRAY, options.data(), MHD_OPTION_END));
  if (!server->daemon_) {
    return Failed("the web server did not start{}",
                  tls ? "; GnuTLS may not accept its certificate or key" : "");
  }
  return server;
}

}  // namespace gpuform::controller
