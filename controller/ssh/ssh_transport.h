// What an SSH session runs over: a TCP connection, a ProxyCommand, or a jump host's channel.
#pragma once

#include <memory>
#include <string>

#include "controller/ssh/target.h"

namespace gpuform::controller {

class SshTransport {
 public:
  virtual ~SshTransport() = default;

  // A connected stream socket.
  virtual int fd() const = 0;
  // Why the transport ended. Empty if it has not, or if the reason is not known.
  virtual std::string ErrorText() const { return ""; }
};

// Connects to the target by TCP, or starts its ProxyCommand.
StatusOr<std::unique_ptr<SshTransport>> OpenTransport(const SshTarget& target);

}  // namespace gpuform::controller
