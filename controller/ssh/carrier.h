// What an SSH session runs over: a TCP connection, a ProxyCommand, or a jump host's channel.
#pragma once

#include <memory>
#include <string>

#include "controller/ssh/target.h"

namespace gpuform::controller {

class Carrier {
 public:
  virtual ~Carrier() = default;

  // A connected stream socket.
  virtual int fd() const = 0;
  // Why it ended, if it knows.
  virtual std::string ErrorText() const { return ""; }
};

// Dials the target, or starts its ProxyCommand.
StatusOr<std::unique_ptr<Carrier>> OpenCarrier(const SshTarget& target);

}  // namespace gpuform::controller
