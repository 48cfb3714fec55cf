#include "common/systemd_notifier.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "common/text.h"

namespace gpuform {
namespace {

// Several pings fit in one watchdog period, so that a few late ones do not get the daemon killed.
constexpr uint64_t kPingsPerDeadline = 6;

}  // namespace

SystemdNotifier::SystemdNotifier() : path_(Environment("NOTIFY_SOCKET")) {
  if (path_.empty() || path_.size() >= sizeof sockaddr_un::sun_path) return;
  // An address that starts with @ is in the abstract namespace.
  if (path_[0] == '@') path_[0] = '\0';
  socket_ = Fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const uint64_t microseconds = ParseNumber(Environment("WATCHDOG_USEC")).value_or(0);
  watchdog_interval_ = std::chrono::milliseconds(microseconds / 1000 / kPingsPerDeadline);
}

void SystemdNotifier::ExtendStartTimeout(std::chrono::microseconds time) const {
  Send(Format("EXTEND_TIMEOUT_USEC={}", time.count()));
}

void SystemdNotifier::PingWatchdog() {
  const auto now = std::chrono::steady_clock::now();
  if (watchdog_interval_.count() == 0 || now < next_ping_) return;
  next_ping_ = now + watchdog_interval_;
  Send("WATCHDOG=1");
}

void SystemdNotifier::Send(std::string_view state) const {
  if (!socket_.valid()) return;
  sockaddr_un address = {.sun_family = AF_UNIX};
  path_.copy(address.sun_path, path_.size());
  sendto(socket_.get(), state.data(), state.size(), MSG_NOSIGNAL,
         reinterpret_cast<sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + path_.size());
}

}  // namespace gpuform
