// One SSH connection. Use it from one thread at a time, and for one channel at a time.
//
// libssh2 corrupts the stream if it is called again while a packet is half sent. So its output goes
// to a buffer that accepts everything, and this class does the waiting.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "controller/ssh/ssh_transport.h"

struct _LIBSSH2_SESSION;

namespace gpuform::controller {

class SshSession {
 public:
  SshSession(std::unique_ptr<SshTransport> transport, SshTarget target);
  SshSession(const SshSession&) = delete;
  SshSession& operator=(const SshSession&) = delete;
  ~SshSession();

  // Performs the key exchange, preferring a host key of one of `known_types`.
  Status Handshake(const Strings& known_types);

  const SshTarget& target() const { return target_; }
  _LIBSSH2_SESSION* handle() const { return handle_; }
  int fd() const { return transport_->fd(); }

  // Repeats a non-blocking call of libssh2 until it stops returning EAGAIN, and returns its result.
  int Await(const std::function<int()>& call,
            std::chrono::seconds timeout = std::chrono::seconds(60));
  // Turns a failed call's result into an error that reads "`doing`: reason".
  Status ErrorFor(int result, const std::string& doing) const;
  // Sends as much of the buffered output as the socket will take.
  void Flush();

  size_t backlog() const { return backlog_.size(); }
  uint64_t received() const { return received_; }
  // The other side has closed the connection.
  bool closed() const { return closed_; }
  // Whether the connection is closed, has timed out, or was ended by the host.
  bool broken() const { return closed_ || timed_out_ || disconnect_reason_.has_value(); }
  // Whether the host hung up before sending its version, as sshd does when over MaxStartups.
  bool was_refused_as_busy() const;
  // Whether sshd hung up because MaxAuthTries was exceeded.
  bool exceeded_auth_tries() const;

  // The answer to a keyboard-interactive question for a password.
  std::string password;

 private:
  std::unique_ptr<SshTransport> transport_;
  SshTarget target_;
  _LIBSSH2_SESSION* handle_ = nullptr;
  std::string backlog_;
  // The reason that the host gave in its disconnect message. Unset if it sent none.
  std::optional<std::string> disconnect_reason_;
  uint64_t received_ = 0;
  bool handshake_done_ = false;
  bool closed_ = false;
  bool timed_out_ = false;
  bool destroying_ = false;
};

}  // namespace gpuform::controller
