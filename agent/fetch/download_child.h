// The child process that talks to an artifact store. It runs as `nobody`, so root parses neither
// HTTP nor TLS from a server, and the daemon's memory does not grow by libcurl's.
//
// It reads a FetchBlobRequest from its standard input, makes one GET, and writes the body to its
// standard output. Its exit status says how that went.
#pragma once

#include <cstdint>

namespace gpuform::agent {

// The agent's hidden subcommand, which must call ServeDownload with its one argument.
inline constexpr char kDownloadCommand[] = "download";

// The server names another URL, which is on standard error. No body was written.
inline constexpr int kDownloadRedirected = 10;
// The server cannot start at the offset. No body was written.
inline constexpr int kDownloadCannotResume = 11;
// Added to a code of common/store_errors.h. The reason is on standard error.
inline constexpr int kDownloadFailed = 64;

// Asks for the bytes from `offset` on, and returns the exit status: 0 if all have come.
int ServeDownload(uint64_t offset);

}  // namespace gpuform::agent
