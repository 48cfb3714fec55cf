#include "controller/web/listener.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include "common/text.h"

namespace gpuform::controller {
namespace {

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

std::optional<SocketAddress> ToSocketAddress(const std::string& ip, int port) {
  SocketAddress address{};
  if (inet_pton(AF_INET, ip.c_str(), &address.v4.sin_addr) == 1) {
    address.v4.sin_family = AF_INET;
    address.v4.sin_port = htons(port);
  } else if (inet_pton(AF_INET6, ip.c_str(), &address.v6.sin6_addr) == 1) {
    address.v6.sin6_family = AF_INET6;
    address.v6.sin6_port = htons(port);
  } else {
    return std::nullopt;
  }
  return address;
}

}  // namespace

StatusOr<ListenAddress> ListenAddress::Parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  std::string ip = text.substr(0, colon);
  const bool bracketed = ip.starts_with('[') && ip.ends_with(']');
  if (bracketed) ip = ip.substr(1, ip.size() - 2);
  if (ip == "localhost") ip = "127.0.0.1";
  const auto port = colon == std::string::npos ? std::nullopt : ParseNumber(text.substr(colon + 1));
  if (!port || *port > UINT16_MAX || bracketed != StrContains(ip, ":") || !ToSocketAddress(ip, 0)) {
    return Invalid("cannot listen on '{}': that is not an IP address and a port", Printable(text))
        .Fix("Write it as 127.0.0.1:7448, 0.0.0.0:7448 or [::1]:7448.");
  }
  return ListenAddress{ip, static_cast<int>(*port)};
}

std::string ListenAddress::Text() const {
  return StrContains(ip, ":") ? Format("[{}]:{}", ip, port) : Format("{}:{}", ip, port);
}

bool IsLoopback(const std::string& host) {
  const auto address = ToSocketAddress(host, 0);
  if (!address) return Lower(host) == "localhost";
  return address->any.sa_family == AF_INET
             ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
             : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

StatusOr<Fd> Listen(ListenAddress& address) {
  SocketAddress place = ToSocketAddress(address.ip, address.port).value_or(SocketAddress{});
  const bool v4 = place.any.sa_family == AF_INET;
  socklen_t size = v4 ? sizeof(place.v4) : sizeof(place.v6);
  Fd fd(socket(place.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int yes = 1;
  if (!fd.valid() || setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) != 0 ||
      bind(fd.get(), &place.any, size) != 0 || listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), &place.any, &size) != 0) {
    const char* fix = errno == EADDRINUSE
                          ? "Stop what listens there, or give --listen another port."
                          : "Give --listen an address of this machine and a port "
                            "that this user may take.";
    return SystemError("cannot listen on {}", address.Text()).Fix("{}", fix);
  }
  address.port = ntohs(v4 ? place.v4.sin_port : place.v6.sin6_port);
  return fd;
}

}  // namespace gpuform::controller
