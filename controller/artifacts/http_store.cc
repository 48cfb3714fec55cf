// An ObjectStore on any HTTP server. The controller may log in to it, but nodes read it with no
// login.
#include "common/folder.h"
#include "common/store_errors.h"
#include "common/url.h"
#include "controller/artifacts/store_request.h"
#include "controller/sources/download.h"

namespace gpuform::controller {
namespace {

class HttpStore final : public ObjectStore {
 public:
  explicit HttpStore(StoreLocation location) : location_(std::move(location)) {}

  StatusOr<uint64_t> SizeOf(const std::string& sha256,
                            const TransferControl& control) const override {
    ASSIGN_OR_RETURN(const StoreAnswer answer, SendToStore(RequestFor("HEAD", sha256), control));
    RETURN_IF_ERROR(answer.ToStatus());
    return ParseNumber(answer.Header("content-length")).value_or(0);
  }

  Status Put(const std::string& sha256, const std::string& path,
             const TransferControl& control) const override {
    StoreRequest request = RequestFor("PUT", sha256);
    request.path = path;
    request.size = FileSize(path).value_or(0);
    ASSIGN_OR_RETURN(const StoreAnswer answer, SendToStore(request, control));
    if (answer.status != 401 && answer.status != 403) return answer.ToStatus();
    return Error(answer.ToStatus()).Fix("Put a login that may write there in ~/.netrc.");
  }

  StatusOr<std::string> UrlForNode(const std::string& sha256) const override {
    return UrlBelow(location_.public_url, sha256);
  }

  std::string CaFile() const override { return CaBundle({}); }

  std::string FixForRefusedNode() const override {
    return "Let the nodes read the store with no login, or use an s3:// store.";
  }

 private:
  StoreRequest RequestFor(const char* method, const std::string& sha256) const {
    return {.method = method,
            .url = UrlBelow(location_.own_url, sha256),
            .ca_file = CaFile(),
            .uses_netrc = true};
  }

  StoreLocation location_;
};

}  // namespace

std::unique_ptr<ObjectStore> OpenHttpStore(const StoreLocation& location) {
  return std::make_unique<HttpStore>(location);
}

}  // namespace gpuform::controller
