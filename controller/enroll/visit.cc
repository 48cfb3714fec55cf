#include "controller/enroll/visit.h"

namespace gpuform::controller {

StatusOr<Visit> Visit::Begin(const Host& host, SshLogins& logins, AgentCopies& copies) {
  Visit visit(logins, copies);
  ASSIGN_OR_RETURN(visit.session_, logins.Open(host));
  return visit;
}

StatusOr<RootShell*> Visit::Shell() {
  if (!shell_) {
    ASSIGN_OR_RETURN(shell_, logins_->BecomeRoot(session_));
  }
  return shell_.get();
}

StatusOr<RootShell::Result> Visit::Run(const std::string& script) {
  ASSIGN_OR_RETURN(RootShell* const shell, Shell());
  return shell->Run(script);
}

StatusOr<std::string> Visit::Copy(const AgentCopies::Sent& sent) {
  ASSIGN_OR_RETURN(RootShell* const shell, Shell());
  if (!copy_.empty()) return copy_;
  auto placed = copies_->Place(*shell, sent);
  // A failed upload ends the shell.
  if (!placed.ok()) shell_.reset();
  copy_ = placed.value_or("");
  return placed;
}

StatusOr<std::unique_ptr<AgentClient>> Visit::Agent() {
  ASSIGN_OR_RETURN(const std::string copy, Copy());
  return AgentClient::OverSsh(std::move(shell_), copy);
}

StatusOr<std::unique_ptr<SshChannel>> Visit::Tunnel(int port) {
  shell_.reset();
  return SshChannel::Tunnel(session_, "127.0.0.1", port, std::chrono::seconds(10));
}

}  // namespace gpuform::controller
