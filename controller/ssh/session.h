// One SSH connection. Use it from one thread at a time, and for one channel at a time.
//
// libssh2 loses its place if another call comes while a packet is half sent, so it writes to a
// buffer that takes everything, and this class does the waiting.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "controller/ssh/carrier.h"

struct _LIBSSH2_SESSION;

namespace gpuform::controller {

// Whether this program has 1.10, which lacks RSA with SHA-2 and the newer ciphers.
bool HasOldLibssh2();
inline constexpr char kNewerLibssh2[] = "build gpuform with libssh2 1.11, as `./run build` does";

class SshSession {
 public:
  SshSession(std::unique_ptr<Carrier> carrier, SshTarget target);
  SshSession(const SshSession&) = delete;
  SshSession& operator=(const SshSession&) = delete;
  ~SshSession();

  // Agrees on keys, preferring a host key of one of `known_types`.
  Status Handshake(const Strings& known_types);

  const SshTarget& target() const { return target_; }
  _LIBSSH2_SESSION* handle() const { return handle_; }
  int fd() const { return carrier_->fd(); }

  // Repeats a call of libssh2 until it no longer asks for that, and returns its result.
  int Await(const std::function<int()>& call,
            std::chrono::seconds patience = std::chrono::seconds(60));
  // The error for such a result: "`doing`: why".
  Status Explain(int result, const std::string& doing) const;
  // Sends what the socket will take.
  void Flush();

  size_t backlog() const { return backlog_.size(); }
  uint64_t received() const { return received_; }
  // The other side has closed the connection.
  bool closed() const { return closed_; }
  // It can carry nothing more.
  bool broken() const { return closed_ || timed_out_ || !farewell_.empty(); }
  // The host hung up before it named its version, as a busy sshd does.
  bool turned_away() const;

  // The answer to a keyboard-interactive question for a password.
  std::string password;

 private:
  std::unique_ptr<Carrier> carrier_;
  SshTarget target_;
  _LIBSSH2_SESSION* handle_ = nullptr;
  std::string backlog_;
  std::string farewell_;
  uint64_t received_ = 0;
  bool agreed_ = false;
  bool closed_ = false;
  bool timed_out_ = false;
  bool abandoned_ = false;
};

}  // namespace gpuform::controller
