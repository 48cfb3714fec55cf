#include "agent/rpc/watchdog.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <memory>

#include "agent/host/log.h"
#include "agent/host/node_lock.h"
#include "common/text.h"

namespace gpuform::agent {
namespace {

using Address = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

// Where this process can reach its own server. Null if `listening` is not a TCP address. gRPC
// listens on IPv4 and IPv6 for either wildcard.
Address OwnAddress(const std::string& listening) {
  const size_t colon = listening.rfind(':');
  std::string host = listening.substr(0, colon);
  std::erase_if(host, [](char c) { return c == '[' || c == ']'; });
  if (host == "::" || host == "0.0.0.0") host = "127.0.0.1";
  const addrinfo wanted = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), listening.substr(colon + 1).c_str(), &wanted, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
}

// Connects, half-closes, and waits for the server to close too. The kernel accepts connections even
// for a hung server, but only a live one closes them. There is no TLS handshake, since an expired
// certificate would then look like a hang.
bool IsHung(const addrinfo& address, const timespec& timeout) {
  const Fd fd(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // A process that is out of descriptors cannot accept a connection either.
  if (!fd.valid()) return errno == EMFILE;
  const timeval limit = {timeout.tv_sec, timeout.tv_nsec / 1000};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    setsockopt(fd.get(), SOL_SOCKET, option, &limit, sizeof limit);
  }
  // A refused connection points to a firewall, which a restart would not fix.
  if (connect(fd.get(), address.ai_addr, address.ai_addrlen) != 0) return false;
  shutdown(fd.get(), SHUT_WR);
  std::array<char, 1> ignored{};
  return recv(fd.get(), ignored.data(), ignored.size(), 0) < 0 && errno == EAGAIN;
}

}  // namespace

void FeedWatchdogUntil(const sigset_t& signals, SystemdNotifier& supervisor,
                       const std::string& address, const Layout& layout) {
  const int64_t milliseconds = supervisor.watchdog_interval().count();
  if (milliseconds == 0) {
    int signal = 0;
    sigwait(&signals, &signal);
    return;
  }
  const timespec interval = {milliseconds / 1000, milliseconds % 1000 * 1'000'000};
  const Address own = OwnAddress(address);
  while (sigtimedwait(&signals, nullptr, &interval) < 0) {
    const bool is_changing = IdOf(NodeLock::CheckFree(layout.LockFile())) == FindingId::kNodeBusy;
    if (!is_changing && own && IsHung(*own, interval)) {
      LogWarning("the agent takes no connections; systemd will restart it if that lasts");
    } else {
      supervisor.PingWatchdog();
    }
  }
}

}  // namespace gpuform::agent
