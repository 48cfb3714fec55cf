// Answers HTTP on threads of its own until it is destroyed. It reads no request's body. A slow
// client holds no thread, and each connection has a fixed amount of memory.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "common/file.h"

struct MHD_Daemon;

namespace gpuform::controller {

using HttpFields = std::map<std::string, std::string>;

struct WebRequest {
  // `name` must be in lower case. Empty if the request has no such header.
  std::string Header(const std::string& name) const;

  std::string method;
  // The path and the query are percent-decoded.
  std::string path;
  HttpFields query;
  HttpFields headers;
};

struct WebResponse {
  unsigned status = 200;
  HttpFields headers;
  std::string body;
};

// In PEM. Empty for plain HTTP.
struct TlsIdentity {
  std::string certificates;
  std::string key;
};

class HttpServer {
 public:
  // Called from several threads at once.
  using Handler = std::function<WebResponse(const WebRequest&)>;

  // Takes over `listener`, which must be listening already.
  static StatusOr<std::unique_ptr<HttpServer>> Start(Fd listener, TlsIdentity identity,
                                                     Handler handler);

 private:
  HttpServer(TlsIdentity identity, Handler handler);

  const TlsIdentity identity_;
  Handler handler_;
  std::unique_ptr<MHD_Daemon, void (*)(MHD_Daemon*)> daemon_;
};

}  // namespace gpuform::controller
