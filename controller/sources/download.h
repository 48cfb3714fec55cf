// HTTP, HTTPS and file: URLs, with retries. Proxies come from the usual variables, and a private
// authority from GPUFORM_CA_BUNDLE or the variables that curl and Python use. No error or line of
// progress shows a URL's credentials. Safe to call from many threads.
#pragma once

#include <functional>
#include <string>

#include "common/file.h"
#include "common/status.h"

namespace gpuform::controller {

struct Address {
  std::string url;
  // Override the environment.
  std::string ca_bundle;
  std::string proxy;
};

// The file of authorities that is trusted for it. Empty for the system's own.
std::string CaBundle(const Address& address);

struct Page {
  std::string body;
  // After redirects: what its relative links start from.
  std::string url;
};

// NotFound if the server says that there is no such thing.
StatusOr<Page> GetPage(const Address& address, const std::string& accept = "*/*");

// Appends what the file behind `fd` still lacks, or starts over if the server cannot resume.
// After a failure the file holds what did arrive. `advance` gets the bytes so far and the total.
Status Download(const Address& address, int fd,
                const std::function<void(uint64_t, uint64_t)>& advance);

struct RemoteFile {
  // 0 if the server does not say.
  uint64_t size = 0;
  bool has_ranges = false;
};
StatusOr<RemoteFile> ProbeFile(const Address& address);
// Gives `sink` exactly that part of a file whose server has ranges.
Status GetRange(const Address& address, uint64_t offset, uint64_t size, const ChunkSink& sink);

// A URL stays as it is; an absolute path becomes a file: URL.
std::string ToUrl(const std::string& location);
// The path of a file: URL, else "".
std::string LocalPath(const std::string& url);
// `link` as found on the page `base`, with base's credentials if it is on the same server.
// Empty for a link that is malformed, or that leads from a server to a local file.
std::string ResolveLink(const std::string& base, const std::string& link);

}  // namespace gpuform::controller
