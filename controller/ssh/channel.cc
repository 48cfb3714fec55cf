#include "controller/ssh/channel.h"

#include <libssh2.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

namespace gpuform::controller {
namespace {

constexpr size_t kChunk = 64 << 10;
constexpr size_t kMaxBacklog = 256 << 10;
constexpr size_t kKeptErrors = 2000;

// libssh2's calls that open a channel return null on failure. This gives the error code instead.
int OpenResult(const SshSession& session, const LIBSSH2_CHANNEL* channel) {
  return channel != nullptr ? 0 : libssh2_session_last_errno(session.handle());
}

int16_t Events(bool in, bool out) {
  return static_cast<int16_t>((in ? POLLIN : 0) | (out ? POLLOUT : 0));
}

// Tests an idle connection, as ssh does by ServerAliveInterval and ServerAliveCountMax.
class Keepalive {
 public:
  explicit Keepalive(const SshSession& session) : session_(session) {
    // libssh2 sends no more than one keepalive in this time.
    constexpr int kMinSeconds = 2;
    const int seconds = session.target().alive_seconds;
    interval_ = std::chrono::seconds(seconds == 0 ? 0 : std::max(seconds, kMinSeconds));
    libssh2_keepalive_config(session.handle(), 1, kMinSeconds);
    Reset();
  }

  // Call it whenever the host has sent something.
  void Reset() {
    unanswered_ = 0;
    due_ = Clock::now() + interval_;
  }

  bool IsDue() const { return enabled() && Clock::now() >= due_; }

  // Fails once too many have gone unanswered.
  Status Send() {
    const SshTarget& target = session_.target();
    if (++unanswered_ > std::max(target.alive_count, 1)) {
      return Unavailable("{} has not answered SSH for {} s", target.Where(),
                         interval_.count() * unanswered_);
    }
    libssh2_keepalive_send(session_.handle(), nullptr);
    due_ = Clock::now() + interval_;
    return OkStatus();
  }

  // As a timeout for poll: -1 if keepalives are off.
  int MillisecondsUntilDue() const {
    if (!enabled()) return -1;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(due_ - Clock::now());
    return std::max(static_cast<int>(left.count()), 0);
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool enabled() const { return interval_.count() != 0; }

  const SshSession& session_;
  std::chrono::seconds interval_{};
  Clock::time_point due_;
  int unanswered_ = 0;
};

}  // namespace

StatusOr<std::unique_ptr<SshChannel>> SshChannel::Exec(const std::shared_ptr<SshSession>& session,
                                                       const std::string& command) {
  std::unique_ptr<SshChannel> channel(new SshChannel(session));
  int result = session->Await([&] {
    return OpenResult(*session, channel->handle_ = libssh2_channel_open_session(session->handle()));
  });
  if (result == 0) {
    result = session->Await([&] {
      return libssh2_channel_process_startup(channel->handle_, "exec", 4, command.data(),
                                             static_cast<unsigned>(command.size()));
    });
  }
  if (result != 0) {
    return session->ErrorFor(result, Format("{} runs no command", session->target().Where()));
  }
  RETURN_IF_ERROR(channel->Start());
  return channel;
}

StatusOr<std::unique_ptr<SshChannel>> SshChannel::Tunnel(const std::shared_ptr<SshSession>& session,
                                                         const std::string& host, int port,
                                                         std::chrono::seconds timeout) {
  std::unique_ptr<SshChannel> channel(new SshChannel(session));
  const int result = session->Await(
      [&] {
        channel->handle_ = libssh2_channel_direct_tcpip(session->handle(), host.c_str(), port);
        return OpenResult(*session, channel->handle_);
      },
      timeout);
  if (result != 0) {
    return Error(session->ErrorFor(result, Format("{} cannot connect to port {} of {}",
                                                  session->target().Where(), port, host)))
        .Fix("Check that the host is up, and that the jump host's sshd allows TCP forwarding.");
  }
  RETURN_IF_ERROR(channel->Start());
  return channel;
}

SshChannel::~SshChannel() {
  shutdown(caller_end_.get(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
  // If the session ends with this channel, freeing it frees the channel too, with no round trip.
  if (handle_ != nullptr && session_.use_count() > 1 && lost_reason_.empty()) {
    session_->Await([&] { return libssh2_channel_free(handle_); });
  }
}

std::string SshChannel::ErrorText() const {
  const std::lock_guard lock(mutex_);
  return lost_reason_;
}

std::string SshChannel::errors() const {
  const std::lock_guard lock(mutex_);
  return errors_;
}

Status SshChannel::Start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError("cannot make a socket pair");
  }
  caller_end_ = Fd(ends[0]);
  thread_end_ = Fd(ends[1]);
  thread_ = std::thread([this] {
    const Status ended = Pump();
    const std::lock_guard lock(mutex_);
    lost_reason_ = MessageOf(ended);
    shutdown(thread_end_.get(), SHUT_RDWR);
  });
  return OkStatus();
}

StatusOr<bool> SshChannel::CopyFromHost() {
  std::array<char, kChunk> buffer;
  // This call also drains the socket while the caller is not reading.
  ssize_t got = libssh2_channel_read_stderr(handle_, buffer.data(), buffer.size());
  if (got > 0) {
    const std::lock_guard lock(mutex_);
    errors_.append(buffer.data(), got);
    if (errors_.size() > kKeptErrors) errors_.erase(0, errors_.size() - kKeptErrors);
    return true;
  }
  if (from_host_.empty()) {
    got = libssh2_channel_read(handle_, buffer.data(), buffer.size());
    if (got > 0) from_host_.assign(buffer.data(), got);
  }
  if (got < 0 && got != LIBSSH2_ERROR_EAGAIN) {
    return session_->ErrorFor(static_cast<int>(got),
                              "SSH to " + session_->target().Where() + " broke");
  }
  if (from_host_.empty()) return false;
  const ssize_t sent =
      send(thread_end_.get(), from_host_.data(), from_host_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0 && errno == EAGAIN) return false;
  from_host_.erase(0, sent < 0 ? from_host_.size() : sent);
  return true;
}

bool SshChannel::CopyToHost() {
  if (to_host_.empty() && !input_ended_) {
    std::array<char, kChunk> buffer;
    const ssize_t got = recv(thread_end_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (got > 0) to_host_.assign(buffer.data(), got);
    input_ended_ = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
  }
  if (input_ended_ && !end_sent_) {
    end_sent_ = libssh2_channel_send_eof(handle_) != LIBSSH2_ERROR_EAGAIN;
  }
  if (to_host_.empty() || session_->backlog() > kMaxBacklog) return false;
  const ssize_t sent = libssh2_channel_write(handle_, to_host_.data(), to_host_.size());
  if (sent == 0 || sent == LIBSSH2_ERROR_EAGAIN) return false;
  to_host_.erase(0, sent < 0 ? to_host_.size() : sent);
  return true;
}

bool SshChannel::WaitForSockets(int timeout_ms) {
  const SshSession& session = *session_;
  std::array<pollfd, 2> sockets = {
      {{session.closed() ? -1 : session.fd(), Events(true, session.backlog() > 0), 0},
       {thread_end_.get(), Events(to_host_.empty() && !input_ended_, !from_host_.empty()), 0}}};
  poll(sockets.data(), sockets.size(), timeout_ms);
  return (sockets[1].revents & (POLLHUP | POLLERR)) != 0;
}

Status SshChannel::Pump() {
  SshSession& session = *session_;
  Keepalive keepalive(session);
  for (bool caller_closed = false;;) {
    const uint64_t before = session.received();
    ASSIGN_OR_RETURN(bool moved, CopyFromHost());
    moved |= CopyToHost();
    const size_t backlog = session.backlog();
    session.Flush();
    if (session.received() != before) {
      keepalive.Reset();
      continue;
    }
    if (keepalive.IsDue()) {
      RETURN_IF_ERROR(keepalive.Send());
      continue;
    }
    if (moved || session.backlog() != backlog) continue;
    if (caller_closed || (from_host_.empty() && libssh2_channel_eof(handle_) == 1))
      return OkStatus();
    if (session.closed() && from_host_.empty()) {
      return session.ErrorFor(0, "SSH to " + session.target().Where() + " broke");
    }
    caller_closed = WaitForSockets(keepalive.MillisecondsUntilDue());
  }
}

}  // namespace gpuform::controller
