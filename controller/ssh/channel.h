// A command or a tunnel in an SSH session, presented as a socket. A thread of its own copies the
// bytes and sends keepalives, so do not use the session until the channel is destroyed.
#pragma once

#include <memory>
#include <mutex>
#include <thread>

#include "common/file.h"
#include "controller/ssh/session.h"

struct _LIBSSH2_CHANNEL;

namespace gpuform::controller {

class SshChannel final : public SshTransport {
 public:
  // Has the user's login shell run `command`, with its input and output on fd().
  static StatusOr<std::unique_ptr<SshChannel>> Exec(const std::shared_ptr<SshSession>& session,
                                                    const std::string& command);
  // Has the session's host make a TCP connection, as a jump host does.
  static StatusOr<std::unique_ptr<SshChannel>> Tunnel(const std::shared_ptr<SshSession>& session,
                                                      const std::string& host, int port,
                                                      std::chrono::seconds timeout);
  ~SshChannel() override;

  // The caller's end of a socket pair, whose other end the thread serves.
  int fd() const override { return caller_end_.get(); }
  // Why the connection was lost; empty if it was not.
  std::string ErrorText() const override;
  // The end of the command's standard error.
  std::string errors() const;

 private:
  explicit SshChannel(std::shared_ptr<SshSession> session) : session_(std::move(session)) {}
  Status Start();
  // The thread's loop. Returns when the channel ends or the connection is lost.
  Status Pump();
  // Each returns whether it copied anything.
  StatusOr<bool> CopyFromHost();
  bool CopyToHost();
  // Waits until either socket is ready, or for `timeout_ms` unless that is negative. Returns
  // whether the caller has closed its end.
  bool WaitForSockets(int timeout_ms);

  std::shared_ptr<SshSession> session_;
  _LIBSSH2_CHANNEL* handle_ = nullptr;
  Fd caller_end_;
  std::thread thread_;

  // Only the thread uses these.
  Fd thread_end_;
  std::string to_host_;
  std::string from_host_;
  bool input_ended_ = false;
  bool end_sent_ = false;

  // Guards the two strings below.
  mutable std::mutex mutex_;
  std::string lost_reason_;
  std::string errors_;
};

}  // namespace gpuform::controller
