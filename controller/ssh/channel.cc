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

// libssh2 opens channels by calls that return null in place of an error.
int Opened(const SshSession& session, const LIBSSH2_CHANNEL* channel) {
  return channel != nullptr ? 0 : libssh2_session_last_errno(session.handle());
}

int16_t Events(bool in, bool out) {
  return static_cast<int16_t>((in ? POLLIN : 0) | (out ? POLLOUT : 0));
}

}  // namespace

StatusOr<std::unique_ptr<SshChannel>> SshChannel::Exec(const std::shared_ptr<SshSession>& session,
                                                       const std::string& command) {
  std::unique_ptr<SshChannel> channel(new SshChannel(session));
  int result = session->Await([&] {
    return Opened(*session, channel->handle_ = libssh2_channel_open_session(session->handle()));
  });
  if (result == 0) {
    result = session->Await([&] {
      return libssh2_channel_process_startup(channel->handle_, "exec", 4, command.data(),
                                             static_cast<unsigned>(command.size()));
    });
  }
  if (result != 0) {
    return session->Explain(result, Format("{} runs no command", session->target().Where()));
  }
  RETURN_IF_ERROR(channel->Start());
  return channel;
}

StatusOr<std::unique_ptr<SshChannel>> SshChannel::Tunnel(const std::shared_ptr<SshSession>& session,
                                                         const std::string& host, int port,
                                                         std::chrono::seconds patience) {
  std::unique_ptr<SshChannel> channel(new SshChannel(session));
  const int result = session->Await(
      [&] {
        channel->handle_ = libssh2_channel_direct_tcpip(session->handle(), host.c_str(), port);
        return Opened(*session, channel->handle_);
      },
      patience);
  if (result != 0) {
    return Error(session->Explain(result, Format("{} cannot connect to port {} of {}",
                                                 session->target().Where(), port, host)))
        .Fix("Check that the host is up, and that the jump host's sshd allows TCP forwarding.");
  }
  RETURN_IF_ERROR(channel->Start());
  return channel;
}

SshChannel::~SshChannel() {
  shutdown(near_.get(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
  // The session frees it otherwise, with no round trip.
  if (handle_ != nullptr && session_.use_count() > 1 && complaint_.empty()) {
    session_->Await([&] { return libssh2_channel_free(handle_); });
  }
}

std::string SshChannel::ErrorText() const {
  const std::lock_guard lock(mutex_);
  return complaint_;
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
  near_ = Fd(ends[0]);
  far_ = Fd(ends[1]);
  thread_ = std::thread([this] {
    const Status ended = Pump();
    const std::lock_guard lock(mutex_);
    complaint_ = MessageOf(ended);
    shutdown(far_.get(), SHUT_RDWR);
  });
  return OkStatus();
}

StatusOr<bool> SshChannel::MoveDown() {
  std::array<char, kChunk> buffer;
  // This also reads the socket while the caller takes nothing.
  ssize_t got = libssh2_channel_read_stderr(handle_, buffer.data(), buffer.size());
  if (got > 0) {
    const std::lock_guard lock(mutex_);
    errors_.append(buffer.data(), got);
    if (errors_.size() > kKeptErrors) errors_.erase(0, errors_.size() - kKeptErrors);
    return true;
  }
  if (down_.empty()) {
    got = libssh2_channel_read(handle_, buffer.data(), buffer.size());
    if (got > 0) down_.assign(buffer.data(), got);
  }
  if (got < 0 && got != LIBSSH2_ERROR_EAGAIN) {
    return session_->Explain(static_cast<int>(got),
                             "SSH to " + session_->target().Where() + " broke");
  }
  if (down_.empty()) return false;
  const ssize_t sent = send(far_.get(), down_.data(), down_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0 && errno == EAGAIN) return false;
  down_.erase(0, sent < 0 ? down_.size() : sent);
  return true;
}

bool SshChannel::MoveUp() {
  if (up_.empty() && !input_ended_) {
    std::array<char, kChunk> buffer;
    const ssize_t got = recv(far_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (got > 0) up_.assign(buffer.data(), got);
    input_ended_ = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
  }
  if (input_ended_ && !end_sent_) {
    end_sent_ = libssh2_channel_send_eof(handle_) != LIBSSH2_ERROR_EAGAIN;
  }
  if (up_.empty() || session_->backlog() > kMaxBacklog) return false;
  const ssize_t sent = libssh2_channel_write(handle_, up_.data(), up_.size());
  if (sent == 0 || sent == LIBSSH2_ERROR_EAGAIN) return false;
  up_.erase(0, sent < 0 ? up_.size() : sent);
  return true;
}

Status SshChannel::Pump() {
  SshSession& session = *session_;
  const SshTarget& target = session.target();
  // libssh2 sends no more than one in two seconds.
  const int interval = target.alive_seconds == 0 ? 0 : std::max(target.alive_seconds, 2);
  libssh2_keepalive_config(session.handle(), 1, 2);
  auto due = std::chrono::steady_clock::now() + std::chrono::seconds(interval);
  int unanswered = 0;
  for (bool abandoned = false;;) {
    const uint64_t before = session.received();
    ASSIGN_OR_RETURN(bool moved, MoveDown());
    moved |= MoveUp();
    const size_t backlog = session.backlog();
    session.Flush();
    const bool heard = session.received() != before;
    const auto now = std::chrono::steady_clock::now();
    if (heard) unanswered = 0;
    if (heard || (interval != 0 && now >= due)) {
      if (!heard && ++unanswered > std::max(target.alive_count, 1)) {
        return Unavailable("{} has not answered SSH for {} s", target.Where(),
                           interval * unanswered);
      }
      if (!heard) libssh2_keepalive_send(session.handle(), nullptr);
      due = now + std::chrono::seconds(interval);
      continue;
    }
    if (moved || session.backlog() != backlog) continue;
    if (abandoned || (down_.empty() && libssh2_channel_eof(handle_) == 1)) return OkStatus();
    if (session.closed() && down_.empty()) {
      return session.Explain(0, "SSH to " + target.Where() + " broke");
    }
    std::array<pollfd, 2> sockets = {
        {{session.closed() ? -1 : session.fd(), Events(true, session.backlog() > 0), 0},
         {far_.get(), Events(up_.empty() && !input_ended_, !down_.empty()), 0}}};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(due - now);
    poll(sockets.data(), sockets.size(), interval == 0 ? -1 : static_cast<int>(left.count()));
    abandoned = (sockets[1].revents & (POLLHUP | POLLERR)) != 0;
  }
}

}  // namespace gpuform::controller
