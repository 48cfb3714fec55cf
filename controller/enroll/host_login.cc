#include "controller/enroll/host_login.h"

namespace gpuform::controller {

StatusOr<HostLogin> HostLogin::Open(const Host& host, SshLogins& logins, AgentUploader& copies) {
  HostLogin login(logins, copies);
  ASSIGN_OR_RETURN(login.session_, logins.Open(host));
  return login;
}

StatusOr<RootShell*> HostLogin::Shell() {
  if (!shell_) {
    ASSIGN_OR_RETURN(shell_, logins_->BecomeRoot(session_));
  }
  return shell_.get();
}

StatusOr<RootShell::Result> HostLogin::Run(const std::string& script) {
  ASSIGN_OR_RETURN(RootShell* const shell, Shell());
  return shell->Run(script);
}

StatusOr<std::string> HostLogin::PlaceAgent(const AgentUploader::UploadProgress& on_sent) {
  ASSIGN_OR_RETURN(RootShell* const shell, Shell());
  if (!copy_.empty()) return copy_;
  auto placed = copies_->EnsureOnHost(*shell, on_sent);
  // A failed upload ends the shell.
  if (!placed.ok()) shell_.reset();
  copy_ = placed.value_or("");
  return placed;
}

StatusOr<std::unique_ptr<AgentClient>> HostLogin::StartAgent() {
  ASSIGN_OR_RETURN(const std::string copy, PlaceAgent());
  return AgentClient::OverSsh(std::move(shell_), copy);
}

StatusOr<std::unique_ptr<SshChannel>> HostLogin::Tunnel(int port) {
  shell_.reset();
  return SshChannel::Tunnel(session_, "127.0.0.1", port, std::chrono::seconds(10));
}

}  // namespace gpuform::controller
