#include "controller/enroll/enroller.h"

#include "controller/enroll/scripts.h"
#include "controller/transport/enrollment_client.h"
#include "controller/transport/tls_diagnosis.h"

namespace gpuform::controller {
namespace {

// What listens on the agent's port.
struct PortListener {
  bool MakesNoHandshake() const { return reached && !certificate; }

  // A firewall may hide the port from the controller, and sshd may allow no tunnel. Then nothing is
  // known of it.
  bool reached = false;
  std::optional<Certificate> certificate;
};

PortListener ProbePort(HostLogin& login, const Host& host, int port) {
  if (const auto tunnel = login.Tunnel(port); tunnel.ok()) {
    return {true, ShownCertificate((*tunnel)->fd())};
  }
  const auto socket = OpenTcpToAgent(host);
  return socket.ok() ? PortListener{true, ShownCertificate(socket->get())} : PortListener();
}

// For a daemon that has not answered this controller: finds out whether it is hung, or its key is
// wrong.
void DiagnoseDaemon(HostLogin& login, const Host& host, AgentFacts& facts) {
  const Installation& found = facts.installed;
  if (found.active) {
    const PortListener listener = ProbePort(login, host, found.port);
    const bool shows_another = listener.certificate && found.certificate &&
                               listener.certificate->Pem() != found.certificate->Pem();
    facts.hung = listener.MakesNoHandshake() || shows_another;
    facts.shown = listener.certificate;
    if (!facts.hung) return;
  }
  if (!found.certificate || !found.authority || !found.has_key) return;
  // The key never leaves the host, so a copy of the agent checks it there.
  const auto agent = login.StartAgent();
  facts.wrong_key =
      agent.ok() && absl::IsInvalidArgument(EnrollmentClient(**agent, found.tls_folder).CheckKey());
}

const char* StateAfterUndo(const Installation& before) {
  if (before.active) return "The agent from before runs again";
  return before.enrolled ? "It is stopped again" : "It was removed again";
}

// Sets the outcome of an installation that `script` has undone, and returns its error.
Status ReportUndo(const std::string& why, const RootShell::Result& script,
                  const Installation& before, EnrollResult& result) {
  auto values = script.Values();
  const bool undone = values["undone"] == "yes";
  result.outcome = undone ? v1::Report::ROLLED_BACK : v1::Report::ROLLBACK_FAILED;
  const std::string log = Join(Split(values["log"], "\n"), "; ");
  return Refused("{}{}. {}", why, log.empty() ? "" : ". Its log says: " + log,
                 undone ? StateAfterUndo(before) : "Undoing that failed too")
      .Id(FindingId::kAgentStart)
      .Fix("See `journalctl -u gpuform-agent` on the host.");
}

std::string WhyInstallFailed(const std::string& script_output) {
  const Strings lines = Split(script_output, "\n");
  // That is how systemctl begins its message about a unit that has failed to start.
  if (lines.empty() || StrContains(script_output, "Job for")) return "the agent did not start";
  return "the agent could not be installed: " + lines[0];
}

// Asks the agent in `copy` whether a reload of systemd would take the GPUs from a container.
Status CheckHostMayReload(HostLogin& login, const std::string& copy) {
  constexpr int kNotSafe = 4;
  ASSIGN_OR_RETURN(const auto checked,
                   login.Run(Format("timeout 60 {} reload-systemd --check", ShellQuote(copy))));
  if (checked.exit_status != kNotSafe) return OkStatus();
  return Refused("the agent's unit needs a reload of systemd, which is not safe now:\n{}",
                 Printable(Trim(checked.output)))
      .Id(FindingId::kServiceReload)
      .Fix("Nothing was changed. Do that on the host, and run this command again.");
}

// Returns the path of this controller's agent on the host, or "" if the plan can do without.
StatusOr<std::string> PlaceAgentIfNeeded(HostLogin& login, const Installation& found,
                                         const AgentPlan& plan,
                                         const Enroller::Callbacks& callbacks) {
  if (plan.install_program || plan.new_certificate || plan.send_revocations || plan.must_reload) {
    callbacks.on_step("sending the agent");
    return login.PlaceAgent(callbacks.on_sent);
  }
  // These steps use the copy only to reload systemd, and go on if it cannot be sent.
  const bool may_reload = plan.write_unit || plan.enable || plan.port != 0 || found.needs_reload;
  return may_reload ? login.PlaceAgent(callbacks.on_sent).value_or("") : "";
}

Status RemoveAgent(HostLogin& login, const Installation& found,
                   const Enroller::Callbacks& callbacks, EnrollResult& result) {
  callbacks.on_step("removing the agent, once any change has ended");
  // The installed program is about to be deleted, so a copy says whether systemd can be reloaded.
  const std::string copy = found.enrolled ? login.PlaceAgent(callbacks.on_sent).value_or("") : "";
  ASSIGN_OR_RETURN(const RootShell::Result removed, login.Run(RemovalScript(found, copy)));
  result.outcome = v1::Report::CHANGED;
  if (removed.exit_status == 0) return OkStatus();
  return Refused("the agent is not wholly removed: {}", Trim(removed.output))
      .Id(FindingId::kAgentInstall)
      .Fix("Correct that on the host, and run the command again.");
}

}  // namespace

// The work on one host.
struct Enroller::Job {
  // With the address that TLS dials.
  Host host;
  AgentGoal goal;
  HostLogin login;
  AgentFacts facts;
  AgentPlan plan;
};

Status Enroller::GatherFacts(Job& job) const {
  AgentFacts& facts = job.facts;
  ASSIGN_OR_RETURN(RootShell* const shell, job.login.Shell());
  ASSIGN_OR_RETURN(facts.installed, Installation::Read(*shell));
  if (job.goal == AgentGoal::kUnenroll) return OkStatus();

  const auto signer = Credentials::Load(authority_.folder());
  facts.can_sign = signer.ok();
  facts.may_take_over = may_take_over_;
  if (trust_) facts.authority = trust_->credentials().authority;
  if (signer.ok()) facts.authority = signer->certificate;
  ASSIGN_OR_RETURN(facts.revoked, authority_.Revoked());
  facts.program = copies_.ProgramFor(facts.installed.machine, facts.installed.libc);
  if (job.goal == AgentGoal::kEnroll && facts.installed.active) {
    // An agent that is too old has still admitted this controller, and works as it is.
    const Status hello = trust_->ConnectWithoutUpkeep(job.host).status();
    facts.answers = hello.ok() || IdOf(hello) == FindingId::kAgentVersion;
  }
  if (!facts.answers) DiagnoseDaemon(job.login, job.host, facts);
  return OkStatus();
}

StatusOr<Enroller::Job> Enroller::LogInAndPlan(const Host& host, AgentGoal goal) const {
  ASSIGN_OR_RETURN(HostLogin login, HostLogin::Open(host, logins_, copies_));
  Job job = {logins_.WithAddress(host), goal, std::move(login)};
  RETURN_IF_ERROR(GatherFacts(job));
  ASSIGN_OR_RETURN(job.plan, PlanAgent(host, job.facts, goal));
  return job;
}

Status Enroller::SendCertificateAndRevocations(Job& job) const {
  ASSIGN_OR_RETURN(const auto agent, job.login.StartAgent());
  EnrollmentClient node(*agent, job.facts.installed.tls_folder);
  const std::optional<Certificate>& authority = job.facts.authority;
  if (job.plan.new_certificate && authority) {
    ASSIGN_OR_RETURN(const std::string public_key, node.MakeKey());
    ASSIGN_OR_RETURN(const Certificate certificate,
                     authority_.Certify({job.host.name, kNodeRole, {}, days_}, public_key));
    const Status stored = node.Certify(certificate, *authority);
    if (IdOf(stored) == FindingId::kTlsExpired) {
      return Error(stored)
          .In("on the host")
          .Fix("Compare the host's clock with this machine's, and correct the one that is wrong.");
    }
    RETURN_IF_ERROR(stored);
  }
  return node.Share(job.facts.revoked).status();
}

Status Enroller::Verify(Job& job, EnrollResult& result) const {
  const int port = job.plan.port != 0 ? job.plan.port : job.facts.installed.port;
  // A controller that repairs may have no certificate, so a handshake must do.
  if (job.goal == AgentGoal::kRepair) {
    if (!job.plan.start || !ProbePort(job.login, job.host, port).MakesNoHandshake()) {
      return OkStatus();
    }
    return Refused("nothing answers on its port {}", port).Id(FindingId::kAgentStart);
  }

  const auto agent = trust_->ConnectWithoutUpkeep(job.host);
  if (agent.ok()) {
    ASSIGN_OR_RETURN(const Certificate shown, EnrollmentClient(**agent).ShownCertificate());
    result.version = Printable((*agent)->hello().version());
    result.expires = shown.expires();
    return OkStatus();
  }
  // Tell a broken agent, which is undone, from a closed port, which an undo would not open.
  ASSIGN_OR_RETURN(const auto running, job.login.Run(Format("systemctl is-active {}", kAgentUnit)));
  const PortListener listener = ProbePort(job.login, job.host, port);
  const bool answered_before_upgrade =
      job.facts.answers && (job.plan.install_program || job.plan.use_package);
  if (running.exit_status != 0 || listener.MakesNoHandshake() || answered_before_upgrade) {
    return Refused("{}", MessageOf(agent.status())).Id(FindingId::kAgentStart);
  }
  if (IdOf(agent.status()) != FindingId::kNodeUnreachable) return agent.status();
  return Unavailable("the agent runs, but this controller does not reach it: {}",
                     MessageOf(agent.status()))
      .Id(FindingId::kNodeUnreachable)
      .Fix("Open port {} to the controller, or give the host `transport: ssh`.", job.host.port);
}

Status Enroller::Install(Job& job, const Callbacks& callbacks, EnrollResult& result) const {
  const AgentPlan& plan = job.plan;
  const Installation& found = job.facts.installed;
  HostLogin& login = job.login;
  ASSIGN_OR_RETURN(const std::string copy, PlaceAgentIfNeeded(login, found, plan, callbacks));
  if (plan.must_reload) RETURN_IF_ERROR(CheckHostMayReload(login, copy));
  if (plan.new_certificate) {
    ASSIGN_OR_RETURN(const auto kept, login.Run(BackUpTlsScript(found)));
    if (kept.exit_status != 0) {
      return Refused("cannot keep the old key: {}", Printable(Trim(kept.output)));
    }
  }
  if (plan.new_certificate || plan.send_revocations) {
    RETURN_IF_ERROR(SendCertificateAndRevocations(job));
  }

  if (plan.start) {
    callbacks.on_step(found.active ? "restarting the agent, once any change has ended"
                                   : "starting the agent");
  }
  ASSIGN_OR_RETURN(const auto installed, login.Run(InstallScript(found, plan, copy)));
  if (installed.exit_status != 0) {
    return ReportUndo(WhyInstallFailed(installed.output), installed, found, result);
  }
  Status verified = Verify(job, result);
  if (IdOf(verified) == FindingId::kAgentStart) {
    ASSIGN_OR_RETURN(const auto undone, login.Run(UndoScript(found, plan, copy)));
    return ReportUndo("the agent does not work: " + MessageOf(verified), undone, found, result);
  }
  result.outcome = v1::Report::CHANGED;
  RETURN_IF_ERROR(login.Run(CommitScript(found, plan, copy)).status());
  return verified;
}

EnrollResult Enroller::Unchanged(Job& job) const {
  EnrollResult result = {.needs = job.plan.needs, .outcome = v1::Report::UNCHANGED};
  if (job.goal == AgentGoal::kEnroll) result.error = Verify(job, result);
  return result;
}

EnrollResult Enroller::Plan(const Host& host, AgentGoal goal) const {
  auto job = LogInAndPlan(host, goal);
  if (!job.ok()) return {.error = job.status()};
  if (job->plan.needs.steps.empty()) return Unchanged(*job);
  return {.needs = job->plan.needs};
}

EnrollResult Enroller::Apply(const Host& host, AgentGoal goal, const Callbacks& callbacks) const {
  auto job = LogInAndPlan(host, goal);
  if (!job.ok()) return {.error = job.status()};
  if (job->plan.needs.steps.empty()) return Unchanged(*job);
  EnrollResult result = {.needs = job->plan.needs};
  result.error = goal == AgentGoal::kUnenroll
                     ? RemoveAgent(job->login, job->facts.installed, callbacks, result)
                     : Install(*job, callbacks, result);
  return result;
}

}  // namespace gpuform::controller
