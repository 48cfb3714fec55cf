// How a command reaches its hosts: over TLS, over SSH, or through a child process under --local.
#pragma once

#include <mutex>

#include "controller/enroll/enroller.h"
#include "controller/fleet/fleet.h"
#include "controller/operations/options.h"
#include "controller/operations/user_interface.h"

namespace gpuform::controller {

// What all of a command's connections share, so that no file is read and no password asked for
// twice. Safe to use from many threads.
class Connections {
 public:
  // A process runs one command, so there is one instance, made from the first call's arguments.
  static Connections& Shared(const Options& options, UserInterface& user);

  SshLogins& logins() { return logins_; }
  AgentUploader& copies() { return copies_; }
  // Loaded at the first call, which may renew this controller's certificate.
  const StatusOr<std::shared_ptr<Trust>>& trust();

  StatusOr<std::unique_ptr<AgentClient>> OverSsh(const Host& host);
  StatusOr<std::unique_ptr<AgentClient>> OverTls(const Host& host);

 private:
  Connections(const Options& options, UserInterface& user);

  Trust::Say say_;
  SshLogins logins_;
  AgentUploader copies_;
  std::once_flag trust_loaded_;
  StatusOr<std::shared_ptr<Trust>> trust_;
};

// What to do when TLS fails, as when the daemon is down or this controller has no certificate.
enum class TlsFailure { kFail, kTrySsh };

// Returns a function that reaches any of `hosts` as the options and its `transport` say. `user`
// must outlive it. With kFail, this fails if a host needs a certificate that the controller lacks.
StatusOr<Fleet::Connector> MakeConnector(const std::vector<Host>& hosts, const Options& options,
                                         UserInterface& user,
                                         TlsFailure on_tls_failure = TlsFailure::kFail);

// Whether a command only reads its hosts. One that changes them may undo an interrupted change.
enum class FleetAccess { kRead, kChange };

Fleet::Options FleetOptions(const Options& options, FleetAccess access);

// Connects to `hosts`. Fails if there are none, but not because one cannot be reached.
StatusOr<std::unique_ptr<Fleet>> ConnectFleet(const std::vector<Host>& hosts, FleetAccess access,
                                              const Options& options, UserInterface& user);
// The same for the hosts that the options select.
StatusOr<std::unique_ptr<Fleet>> ConnectFleet(FleetAccess access, const Options& options,
                                              UserInterface& user);

}  // namespace gpuform::controller
