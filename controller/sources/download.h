// Fetches HTTP, HTTPS and file: URLs, with retries. Proxies come from the usual variables, and a
// private certificate authority from GPUFORM_CA_BUNDLE or the variables that curl and Python use.
// No error or line of progress shows a URL's credentials. Safe to call from many threads.
#pragma once

#include <functional>
#include <string>

#include "common/file.h"
#include "common/status.h"

namespace gpuform::controller {

// A URL, and how to reach it.
struct Address {
  std::string url;
  // From pip's configuration. If set, these override the environment's usual variables.
  std::string ca_bundle;
  std::string proxy;
};

// The file of certificate authorities to trust for `address`. Empty for the system's own.
std::string CaBundle(const Address& address);

struct Page {
  std::string body;
  // The URL after redirects, which the page's relative links start from.
  std::string url;
};

// Downloads a page into memory. NotFound if the server or the file system has no such page.
StatusOr<Page> GetPage(const Address& address, const std::string& accept = "*/*");

// Appends what the file behind `fd` still lacks, or starts over if the server cannot resume.
// After a failure the file holds what did arrive. `advance` gets the bytes so far and the total.
Status Download(const Address& address, int fd,
                const std::function<void(uint64_t, uint64_t)>& advance);

struct RemoteFile {
  // 0 if the server gives no length.
  uint64_t size = 0;
  // Whether the server answers requests for a range of bytes.
  bool has_ranges = false;
};
// Asks for a file's size and support for ranges, without downloading it.
StatusOr<RemoteFile> ProbeFile(const Address& address);
// Gives `sink` exactly `size` bytes from `offset`. The server must support ranges.
Status GetRange(const Address& address, uint64_t offset, uint64_t size, const ChunkSink& sink);

// A URL stays as it is; an absolute path becomes a file: URL.
std::string ToUrl(const std::string& location);
// The path of a file: URL, else "".
std::string LocalPath(const std::string& url);
// `link` as found on the page `base`, with base's credentials if it is on the same server.
// Empty for a link that is malformed, or that leads from a server to a local file.
std::string ResolveLink(const std::string& base, const std::string& link);

}  // namespace gpuform::controller
