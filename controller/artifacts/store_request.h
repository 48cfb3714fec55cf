// One HTTP request from the controller to an artifact store. Proxies come from the usual variables.
// No error shows the URL, which may be signed. Safe to call from many threads.
#pragma once

#include <map>

#include "controller/artifacts/object_store.h"

namespace gpuform::controller {

struct StoreRequest {
  // HEAD, PUT, POST or DELETE. Only HEAD follows redirects.
  std::string method;
  std::string url;
  std::string ca_file;
  bool uses_netrc = false;
  // A PUT sends `size` bytes of the file `path`, from `offset`.
  std::string path;
  uint64_t offset = 0;
  uint64_t size = 0;
  // A POST sends this XML.
  std::string body;
};

struct StoreAnswer {
  bool ok() const { return status / 100 == 2; }
  // Empty if there is no such header. `name` is in lower case.
  std::string Header(const std::string& name) const;
  // OK, or the error that the status stands for. `detail` is added to its message.
  Status ToStatus(const std::string& detail = "") const;

  int64_t status = 0;
  std::map<std::string, std::string> headers;
  // Only its start, if it is long.
  std::string body;
};

// Returns the server's answer, whatever its status. A broken connection or a transient status is
// tried again a few times, but a time-out is not.
StatusOr<StoreAnswer> SendToStore(const StoreRequest& request, const TransferControl& control);

// How often a store may fail in a row before it is given up.
inline constexpr int kMaxStoreFailures = 4;
// Waits before the next try, longer after each failure. Cancelled if `stop` is requested.
Status PauseAfterStoreFailure(int failures, const std::stop_token& stop);

}  // namespace gpuform::controller
