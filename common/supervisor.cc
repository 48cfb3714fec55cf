#include "common/supervisor.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "common/text.h"

namespace gpuform {
namespace {

// So that a few late beats are forgiven.
constexpr uint64_t kBeatsPerDeadline = 6;

}  // namespace

Supervisor::Supervisor() : path_(Environment("NOTIFY_SOCKET")) {
  if (path_.empty() || path_.size() >= sizeof sockaddr_un::sun_path) return;
  if (path_[0] == '@') path_[0] = '\0';
  socket_ = Fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const uint64_t microseconds = ParseNumber(Environment("WATCHDOG_USEC")).value_or(0);
  beat_interval_ = std::chrono::milliseconds(microseconds / 1000 / kBeatsPerDeadline);
}

void Supervisor::AskForTime(std::chrono::microseconds time) const {
  Send(Format("EXTEND_TIMEOUT_USEC={}", time.count()));
}

void Supervisor::Beat() {
  const auto now = std::chrono::steady_clock::now();
  if (beat_interval_.count() == 0 || now < next_beat_) return;
  next_beat_ = now + beat_interval_;
  Send("WATCHDOG=1");
}

void Supervisor::Send(std::string_view state) const {
  if (!socket_.valid()) return;
  sockaddr_un address = {.sun_family = AF_UNIX};
  path_.copy(address.sun_path, path_.size());
  sendto(socket_.get(), state.data(), state.size(), MSG_NOSIGNAL,
         reinterpret_cast<sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + path_.size());
}

}  // namespace gpuform
