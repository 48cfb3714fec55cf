// One SSH login to a host, which serves in turn as a root shell, as a connection to an agent, and
// as a tunnel. So the user is asked for a password only once. Use it from one thread.
#pragma once

#include "controller/ssh/agent_uploader.h"
#include "controller/ssh/logins.h"
#include "controller/transport/agent_client.h"

namespace gpuform::controller {

class HostLogin {
 public:
  // `logins` and `copies` must outlive the result.
  static StatusOr<HostLogin> Open(const Host& host, SshLogins& logins, AgentUploader& copies);

  // The shell is valid until the next StartAgent or Tunnel.
  StatusOr<RootShell*> Shell();
  // Runs `script` as root. A script that fails is a result, not an error.
  StatusOr<RootShell::Result> Run(const std::string& script);
  // Uploads this controller's agent unless the host has a copy, and returns the copy's path.
  StatusOr<std::string> PlaceAgent(const AgentUploader::UploadProgress& on_sent = nullptr);

  // The results of these two may outlive the login, but it cannot be used while they live.
  // Runs that copy as root, and connects to it.
  StatusOr<std::unique_ptr<AgentClient>> StartAgent();
  // Connects to a port of the host's own loopback.
  StatusOr<std::unique_ptr<SshChannel>> Tunnel(int port);

 private:
  HostLogin(SshLogins& logins, AgentUploader& copies) : logins_(&logins), copies_(&copies) {}

  SshLogins* logins_;
  AgentUploader* copies_;
  std::shared_ptr<SshSession> session_;
  std::unique_ptr<RootShell> shell_;
  // Where PlaceAgent has put the agent. Empty until then.
  std::string copy_;
};

}  // namespace gpuform::controller
