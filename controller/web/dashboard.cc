#include "controller/web/dashboard.h"

#include "controller/web/access.h"
#include "controller/web/api.h"
#include "controller/web/assets.h"

namespace gpuform::controller {
namespace {

// Trusted Types make the browser refuse any script's attempt to turn text into markup.
constexpr char kContentPolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::string ContentTypeOf(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "text/javascript; charset=utf-8";
}

const Asset* AssetAt(const std::string& path) {
  for (const Asset& asset : Assets()) {
    if ((path == "/" ? "/index.html" : path) == Format("/{}", asset.name)) return &asset;
  }
  return nullptr;
}

class RunningDashboard : public Dashboard {
 public:
  RunningDashboard(WebAccess access, const FleetSource& fleet)
      : access_(std::move(access)), fleet_(fleet), api_(fleet) {}

  Status Serve(ListenAddress address) {
    ASSIGN_OR_RETURN(Fd listener, Listen(address));
    url_ = Format("{}://{}/", access_.identity().key.empty() ? "http" : "https", address.Text());
    ASSIGN_OR_RETURN(server_,
                     HttpServer::Start(std::move(listener), access_.identity(),
                                       [this](const WebRequest& one) { return Answer(one); }));
    return OkStatus();
  }

  std::string Url() const override { return url_; }

 private:
  WebResponse Answer(const WebRequest& request) {
    WebResponse response = Route(request);
    // With a 304, libmicrohttpd leaves out the body itself, and gives the length that it had.
    const auto tag = response.headers.find("ETag");
    if (tag != response.headers.end() && StrContains(request.Header("if-none-match"), tag->second))
      response.status = 304;
    response.headers.insert({{"Cache-Control", "no-store"},
                             {"Content-Security-Policy", kContentPolicy},
                             {"Cross-Origin-Resource-Policy", "same-origin"},
                             {"Referrer-Policy", "no-referrer"},
                             {"X-Content-Type-Options", "nosniff"}});
    return response;
  }

  WebResponse Route(const WebRequest& request) {
    if (!access_.AcceptsHost(request.Header("host"))) {
      return ErrorResponse(403,
                           "with no token, the dashboard answers only as localhost or a loopback "
                           "address; to use another name, give gpuform serve --token-file");
    }
    if (request.method != "GET" && request.method != "HEAD") {
      WebResponse response = ErrorResponse(405, "the dashboard is read-only");
      response.headers["Allow"] = "GET, HEAD";
      return response;
    }
    // The assets need no token: they tell nothing of the fleet, and they are what asks for it.
    if (const Asset* asset = AssetAt(request.path)) {
      return {.headers = {{"Content-Type", ContentTypeOf(asset->name)}},
              .body = std::string(asset->content)};
    }
    if (const std::string given = request.Header("authorization");
        !access_.AcceptsAuthorization(given)) {
      WebResponse response =
          ErrorResponse(401, given.empty() ? "this needs the header 'Authorization: Bearer TOKEN'"
                                           : "that is not the dashboard's bearer token");
      response.headers["WWW-Authenticate"] = "Bearer realm=\"gpuform\"";
      return response;
    }
    if (request.path == "/metrics") {
      return {.headers = {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
              .body = fleet_.Metrics()};
    }
    return api_.Answer(request);
  }

  const WebAccess access_;
  const FleetSource& fleet_;
  Api api_;
  std::string url_;
  // Last, so that its threads end first.
  std::unique_ptr<HttpServer> server_;
};

}  // namespace

StatusOr<std::unique_ptr<Dashboard>> Dashboard::Start(const DashboardOptions& options,
                                                      const FleetSource& fleet) {
  ASSIGN_OR_RETURN(const ListenAddress address, ListenAddress::Parse(options.listen));
  ASSIGN_OR_RETURN(WebAccess access, WebAccess::Load(options, address));
  auto dashboard = std::make_unique<RunningDashboard>(std::move(access), fleet);
  RETURN_IF_ERROR(dashboard->Serve(address));
  return std::unique_ptr<Dashboard>(std::move(dashboard));
}

}  // namespace gpuform::controller
