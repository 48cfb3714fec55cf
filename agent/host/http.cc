#include "agent/host/http.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <memory>

#include "common/file.h"
#include "common/url.h"

namespace gpuform::agent {
namespace {

using Clock = std::chrono::steady_clock;
constexpr size_t kMaxResponseBytes = 1 << 20;

// Returns false if the time runs out first.
bool WaitForSocket(int fd, int16_t event, Clock::time_point end) {
  pollfd wanted = {fd, event, 0};
  while (Clock::now() < end) {
    if (poll(&wanted, 1, 200) > 0) return true;
  }
  return false;
}

StatusOr<Fd> Connect(const LoopbackUrl& address, Clock::time_point end) {
  for (const std::string& host : address.addresses) {
    const addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                            .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), address.port.c_str(), &hints, &found) != 0) continue;
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, &freeaddrinfo);
    Fd fd(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (connect(fd.get(), found->ai_addr, found->ai_addrlen) != 0 && errno != EINPROGRESS) continue;
    int error = 0;
    socklen_t size = sizeof error;
    if (WaitForSocket(fd.get(), POLLOUT, end) &&
        getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error == 0) {
      return fd;
    }
  }
  return Unavailable("nothing listens at {}", address.authority);
}

StatusOr<Fd> ConnectToSocketFile(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return Invalid("{} is too long for a socket", path);
  path.copy(address.sun_path, path.size());
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    return SystemError("cannot connect to {}", path);
  return fd;
}

// Returns nothing while the response is incomplete. `ended` says that no more will be read.
std::optional<HttpResponse> ParseHttpResponse(const std::string& text, bool ended) {
  const size_t header_end = text.find("\r\n\r\n");
  if (header_end == std::string::npos || !text.starts_with("HTTP/")) return std::nullopt;
  const Strings words = Split(text.substr(0, header_end), " \r\n");
  HttpResponse response = {.body = text.substr(header_end + 4)};
  if (words.size() > 1) response.status = static_cast<uint32_t>(ParseNumber(words[1]).value_or(0));
  for (const std::string& line : Split(Lower(text.substr(0, header_end)), "\r\n")) {
    if (!line.starts_with("content-length:")) continue;
    const bool is_complete = response.body.size() >= ParseNumber(Trim(line.substr(15))).value_or(0);
    if (is_complete || text.size() >= kMaxResponseBytes) return response;
    return std::nullopt;
  }
  return ended ? std::optional(response) : std::nullopt;
}

}  // namespace

StatusOr<HttpResponse> SendHttpRequest(const HttpRequest& request) {
  const Clock::time_point end = Clock::now() + request.deadline;
  const std::optional<LoopbackUrl> address = ParseLoopbackUrl(request.url);
  if (!address) return Invalid("{} is not an http:// address on loopback", RedactUrl(request.url));
  ASSIGN_OR_RETURN(const Fd fd, request.socket.empty() ? Connect(*address, end)
                                                       : ConnectToSocketFile(request.socket));
  // HTTP/1.0, so that the answer does not come in chunks.
  std::string out =
      Format("{} {} HTTP/1.0\r\nHost: {}\r\n", request.method, address->path, address->authority);
  for (const std::string& header : request.headers) out += header + "\r\n";
  if (request.method != "GET") out += Format("Content-Length: {}\r\n", request.body.size());
  out += "\r\n" + request.body;
  while (!out.empty() && WaitForSocket(fd.get(), POLLOUT, end)) {
    const ssize_t sent = send(fd.get(), out.data(), out.size(), MSG_NOSIGNAL);
    if (sent < 0) break;
    out.erase(0, sent);
  }
  std::string in;
  std::array<char, 16384> buffer{};
  while (WaitForSocket(fd.get(), POLLIN, end)) {
    const ssize_t got = recv(fd.get(), buffer.data(), buffer.size(), 0);
    if (got > 0) in.append(buffer.data(), got);
    const bool ended = got <= 0 || in.size() >= kMaxResponseBytes;
    if (auto response = ParseHttpResponse(in, ended)) return *response;
    if (ended) return Unavailable("the server closed the connection before it had answered");
  }
  return absl::DeadlineExceededError(
      Format("no answer came within {} s", request.deadline.count()));
}

}  // namespace gpuform::agent
