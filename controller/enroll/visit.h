// One login to a host, which serves in turn as a root shell, an agent and a tunnel. Use it from
// one thread.
#pragma once

#include "controller/ssh/agent_copies.h"
#include "controller/ssh/logins.h"
#include "controller/transport/agent_client.h"

namespace gpuform::controller {

class Visit {
 public:
  static StatusOr<Visit> Begin(const Host& host, SshLogins& logins, AgentCopies& copies);

  // Valid until one of the last two is called.
  StatusOr<RootShell*> Shell();
  StatusOr<RootShell::Result> Run(const std::string& script);
  // The path of this controller's agent on the host, sent if need be.
  StatusOr<std::string> Copy(const AgentCopies::Sent& sent = nullptr);
  // Starts that agent. Drop it before using the visit again; it may outlive the visit.
  StatusOr<std::unique_ptr<AgentClient>> Agent();
  // A connection to a port of the host's own loopback. The same holds for it.
  StatusOr<std::unique_ptr<SshChannel>> Tunnel(int port);

 private:
  Visit(SshLogins& logins, AgentCopies& copies) : logins_(&logins), copies_(&copies) {}

  SshLogins* logins_;
  AgentCopies* copies_;
  std::shared_ptr<SshSession> session_;
  std::unique_ptr<RootShell> shell_;
  std::string copy_;
};

}  // namespace gpuform::controller
