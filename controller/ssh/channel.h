// A command or a tunnel in an SSH session, as a socket. A thread of its own moves the bytes and
// tests an idle connection, so leave the session alone until the channel is gone.
#pragma once

#include <memory>
#include <mutex>
#include <thread>

#include "common/file.h"
#include "controller/ssh/session.h"

struct _LIBSSH2_CHANNEL;

namespace gpuform::controller {

class SshChannel final : public Carrier {
 public:
  // The user's login shell runs `command`.
  static StatusOr<std::unique_ptr<SshChannel>> Exec(const std::shared_ptr<SshSession>& session,
                                                    const std::string& command);
  // A TCP connection that the session's host makes.
  static StatusOr<std::unique_ptr<SshChannel>> Tunnel(const std::shared_ptr<SshSession>& session,
                                                      const std::string& host, int port,
                                                      std::chrono::seconds patience);
  ~SshChannel() override;

  int fd() const override { return near_.get(); }
  // Why the connection was lost; empty if it was not.
  std::string ErrorText() const override;
  // The end of the command's standard error.
  std::string errors() const;

 private:
  explicit SshChannel(std::shared_ptr<SshSession> session) : session_(std::move(session)) {}
  Status Start();
  Status Pump();
  // Each returns whether it moved anything.
  StatusOr<bool> MoveDown();
  bool MoveUp();

  std::shared_ptr<SshSession> session_;
  _LIBSSH2_CHANNEL* handle_ = nullptr;
  Fd near_;
  std::thread thread_;

  // The thread's own.
  Fd far_;
  std::string up_;
  std::string down_;
  bool input_ended_ = false;
  bool end_sent_ = false;

  mutable std::mutex mutex_;
  std::string complaint_;
  std::string errors_;
};

}  // namespace gpuform::controller
