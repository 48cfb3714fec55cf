// What all of a command's connections share, so that nothing is read or asked twice.
#pragma once

#include "controller/cli/console.h"
#include "controller/cli/options.h"
#include "controller/enroll/enroller.h"

namespace gpuform::controller {

class Connections {
 public:
  // The first call decides the options and the console: a process runs one command.
  static Connections& Of(const Options& options, Console& console);

  SshLogins& logins() { return logins_; }
  AgentCopies& copies() { return copies_; }
  // Loaded at the first call, which may renew this controller's certificate.
  const StatusOr<std::shared_ptr<Trust>>& trust();

  StatusOr<std::unique_ptr<AgentClient>> OverSsh(const Host& host);
  StatusOr<std::unique_ptr<AgentClient>> OverTls(const Host& host);

 private:
  Connections(const Options& options, Console& console);

  Trust::Say say_;
  SshLogins logins_;
  AgentCopies copies_;
  std::once_flag trust_loaded_;
  StatusOr<std::shared_ptr<Trust>> trust_;
};

}  // namespace gpuform::controller
