#include "controller/ssh/session.h"

#include <libssh2.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>

namespace gpuform::controller {
namespace {

// AES comes first, since libssh2's ChaCha20 is slow. libssh2 ignores names that it does not know.
constexpr char kCiphers[] =
    "aes128-gcm@openssh.com,aes256-gcm@openssh.com,aes128-ctr,aes256-ctr,aes192-ctr,"
    "chacha20-poly1305@openssh.com";

template <typename Function>
void SetCallback(LIBSSH2_SESSION* session, int kind, Function* function) {
#if LIBSSH2_VERSION_NUM >= 0x010b01
  libssh2_session_callback_set2(session, kind, reinterpret_cast<libssh2_cb_generic*>(function));
#else
  libssh2_session_callback_set(session, kind, reinterpret_cast<void*>(function));
#endif
}

// Turns the result of send or recv into what libssh2's callbacks return: a count, or -errno.
ssize_t OrErrno(ssize_t moved) {
  if (moved == 0) return -ECONNRESET;
  return moved > 0 ? moved : -errno;
}

// The host key algorithms to offer: those of `types` first, and then the defaults.
std::string HostKeyMethods(Strings types) {
  types.insert(types.end(), {"ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384",
                             "ecdsa-sha2-nistp521", "ssh-rsa"});
  Strings methods;
  for (const std::string& type : types) {
    if (type == "ssh-rsa") {
      AddOnce(methods, "rsa-sha2-512");
      AddOnce(methods, "rsa-sha2-256");
    }
    AddOnce(methods, type);
  }
  return Join(methods, ",");
}

}  // namespace

SshSession::SshSession(std::unique_ptr<SshTransport> transport, SshTarget target)
    : transport_(std::move(transport)), target_(std::move(target)) {
  static std::once_flag once;
  std::call_once(once, [] { libssh2_init(0); });
  handle_ = libssh2_session_init_ex(nullptr, nullptr, nullptr, this);
  libssh2_session_set_blocking(handle_, 0);
  SetCallback(
      handle_, LIBSSH2_CALLBACK_SEND,
      +[](int socket, const void* data, size_t size, int, void** self) -> ssize_t {
        SshSession& session = *static_cast<SshSession*>(*self);
        // libssh2 talks to ssh-agent through these callbacks too.
        if (socket != session.fd())
          return OrErrno(TEMP_FAILURE_RETRY(send(socket, data, size, MSG_NOSIGNAL)));
        session.backlog_.append(static_cast<const char*>(data), size);
        return static_cast<ssize_t>(size);
      });
  SetCallback(
      handle_, LIBSSH2_CALLBACK_RECV,
      +[](int socket, void* data, size_t size, int, void** self) -> ssize_t {
        SshSession& session = *static_cast<SshSession*>(*self);
        if (socket != session.fd()) return OrErrno(TEMP_FAILURE_RETRY(recv(socket, data, size, 0)));
        if (session.destroying_) return -ECONNRESET;
        const ssize_t got = TEMP_FAILURE_RETRY(recv(socket, data, size, MSG_DONTWAIT));
        // The end of the stream is recorded and not passed on: libssh2 would drop data that it has
        // buffered.
        session.closed_ |= got == 0 || (got < 0 && errno != EAGAIN);
        if (got > 0) session.received_ += got;
        return got > 0 ? got : -EAGAIN;
      });
  SetCallback(
      handle_, LIBSSH2_CALLBACK_DISCONNECT,
      +[](LIBSSH2_SESSION*, int, const char* text, int size, const char*, int, void** self) {
        static_cast<SshSession*>(*self)->disconnect_reason_ =
            Printable({text, static_cast<size_t>(text ? size : 0)});
      });
}

SshSession::~SshSession() {
  if (handshake_done_ && !broken()) {
    libssh2_session_disconnect(handle_, "done");
    Flush();
  }
  destroying_ = true;
  libssh2_session_free(handle_);
}

Status SshSession::Handshake(const Strings& known_types) {
  libssh2_session_method_pref(handle_, LIBSSH2_METHOD_HOSTKEY, HostKeyMethods(known_types).c_str());
  libssh2_session_method_pref(handle_, LIBSSH2_METHOD_CRYPT_CS, kCiphers);
  libssh2_session_method_pref(handle_, LIBSSH2_METHOD_CRYPT_SC, kCiphers);
  const int result = Await([&] { return libssh2_session_handshake(handle_, fd()); },
                           std::chrono::seconds(target_.connect_seconds));
  handshake_done_ = result == 0;
  if (handshake_done_) return OkStatus();
  if (result != LIBSSH2_ERROR_KEX_FAILURE) {
    return ErrorFor(result, Format("no SSH handshake came from {}", target_.Where()));
  }
  return Unavailable("{} has no host key type, cipher or MAC in common with libssh2 {}",
                     target_.Where(), libssh2_version(0))
      .Id(FindingId::kSshLibrary)
      .Fix("Compare `sshd -T` there with a default one.");
}

int SshSession::Await(const std::function<int()>& call, std::chrono::seconds timeout) {
  const auto end = std::chrono::steady_clock::now() + timeout;
  while (true) {
    const uint64_t before = received_;
    const int result = call();
    Flush();
    if (result != LIBSSH2_ERROR_EAGAIN) return result;
    if (received_ == before && closed_) return LIBSSH2_ERROR_SOCKET_DISCONNECT;
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(end - std::chrono::steady_clock::now());
    if (left.count() <= 0) {
      timed_out_ = true;
      return LIBSSH2_ERROR_TIMEOUT;
    }
    pollfd socket = {fd(), static_cast<int16_t>(backlog_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
    if (received_ == before) poll(&socket, 1, static_cast<int>(left.count()));
  }
}

Status SshSession::ErrorFor(int result, const std::string& doing) const {
  char* message = nullptr;
  libssh2_session_last_error(handle_, &message, nullptr, 0);
  std::string why = message;
  if (result == LIBSSH2_ERROR_TIMEOUT) why = "it timed out";
  if (closed_) why = "the connection was closed";
  if (disconnect_reason_) why = "it hung up: " + *disconnect_reason_;
  if (const std::string more = transport_->ErrorText(); !more.empty()) why += "; " + more;
  return Unavailable("{}: {}", doing, why)
      .Id(FindingId::kNodeUnreachable)
      .Fix("Check that `ssh` reaches the host, and see sshd's log there.");
}

void SshSession::Flush() {
  if (backlog_.empty()) return;
  const ssize_t sent =
      TEMP_FAILURE_RETRY(send(fd(), backlog_.data(), backlog_.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
  if (sent > 0) backlog_.erase(0, sent);
  // A failed send is not reported here. Reading finds the closed connection, after any remaining
  // data.
  if (sent < 0 && errno != EAGAIN) backlog_.clear();
}

bool SshSession::was_refused_as_busy() const {
  // In place of its version, sshd may have sent "Exceeded MaxStartups".
  const char* banner = libssh2_session_banner_get(handle_);
  const bool sent_version = banner != nullptr && std::string_view(banner).starts_with("SSH-");
  if (!closed_ || sent_version) return false;
  // A ProxyCommand can end early for any reason. If it is ssh, and its own server was busy, it
  // prints "kex_exchange_identification".
  return target_.proxy_command.empty() || StrContains(transport_->ErrorText(), "kex_exchange");
}

bool SshSession::exceeded_auth_tries() const {
  // sshd says "Too many authentication failures", with a reason code that other errors share.
  return disconnect_reason_ && StrContains(*disconnect_reason_, "Too many");
}

}  // namespace gpuform::controller
