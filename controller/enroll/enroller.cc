#include "controller/enroll/enroller.h"

#include "controller/enroll/scripts.h"
#include "controller/transport/enrollment_client.h"
#include "controller/transport/tls_diagnosis.h"

namespace gpuform::controller {
namespace {

// What listens on the agent's port. A firewall may hide it from the controller, and sshd may allow
// no tunnel, so it can be unknown.
struct Listener {
  bool known = false;
  std::optional<Certificate> shows;
};

Listener FindListener(Visit& visit, const Host& host, int port) {
  if (const auto tunnel = visit.Tunnel(port); tunnel.ok()) {
    return {true, ShownCertificate((*tunnel)->fd())};
  }
  const auto socket = DialAgent(host);
  return socket.ok() ? Listener{true, ShownCertificate(socket->get())} : Listener();
}

// The error for a script that undid a change.
Status Undone(const std::string& what, const RootShell::Result& script, const Installation& before,
              Enrollment& result) {
  auto values = script.Values();
  const bool undone = values["undone"] == "yes";
  result.outcome = undone ? v1::Report::ROLLED_BACK : v1::Report::ROLLBACK_FAILED;
  const std::string log = Join(Split(values["log"], "\n"), "; ");
  return Refused("{}{}. {}", what, log.empty() ? "" : ". Its log says: " + log,
                 !undone           ? "Undoing that failed too"
                 : before.active   ? "The agent from before runs again"
                 : before.enrolled ? "It is stopped again"
                                   : "It was removed again")
      .Id("agent.start")
      .Fix("See `journalctl -u gpuform-agent` on the host.");
}

// Asks the agent in `copy` whether a reload of systemd would take the GPUs from a container.
Status CheckHostMayReload(Visit& visit, const std::string& copy) {
  constexpr int kNotSafe = 4;
  ASSIGN_OR_RETURN(const auto checked,
                   visit.Run(Format("timeout 60 {} reload-systemd --check", ShellQuote(copy))));
  if (checked.exit_status != kNotSafe) return OkStatus();
  return Refused("the agent's unit needs a reload of systemd, which is not safe now:\n{}",
                 Printable(Trim(checked.output)))
      .Id("service.reload")
      .Fix("Nothing was changed. Do that on the host, and run this command again.");
}

}  // namespace

struct Enroller::Case {
  // With the address that TLS dials.
  Host host;
  Purpose purpose;
  Visit visit;
  AgentFacts facts;
  AgentPlan plan;
};

StatusOr<Enroller::Case> Enroller::Open(const Host& host, Purpose purpose) const {
  ASSIGN_OR_RETURN(Visit visit, Visit::Begin(host, logins_, copies_));
  ASSIGN_OR_RETURN(RootShell* const shell, visit.Shell());
  Case one = {logins_.WithAddress(host), purpose, std::move(visit)};
  AgentFacts& facts = one.facts;
  ASSIGN_OR_RETURN(facts.installed, Installation::Read(*shell));
  const Installation& found = facts.installed;
  if (purpose != Purpose::kUnenroll) {
    const auto signer = Credentials::Load(authority_.folder());
    facts.can_sign = signer.ok();
    facts.may_take_over = may_take_over_;
    if (trust_) facts.authority = trust_->credentials().authority;
    if (signer.ok()) facts.authority = signer->certificate;
    ASSIGN_OR_RETURN(facts.revoked, authority_.Revoked());
    facts.program = copies_.For(found.machine, found.libc);
    facts.answers = purpose == Purpose::kEnroll && found.active && trust_->Dial(one.host).ok();
  }
  if (purpose != Purpose::kUnenroll && !facts.answers) {
    bool serves = false;
    if (found.active) {
      const Listener listener = FindListener(one.visit, one.host, found.port);
      facts.hung = listener.known &&
                   (!listener.shows ||
                    (found.certificate && listener.shows->Pem() != found.certificate->Pem()));
      facts.shown = listener.shows;
      serves = !facts.hung;
    }
    if (!serves && found.certificate && found.authority && found.has_key) {
      const auto agent = one.visit.Agent();
      facts.wrong_key = agent.ok() && absl::IsInvalidArgument(
                                          EnrollmentClient(**agent, found.tls_folder).CheckKey());
    }
  }
  ASSIGN_OR_RETURN(one.plan, PlanAgent(host, facts, purpose));
  return one;
}

Status Enroller::Certify(Case& one) const {
  ASSIGN_OR_RETURN(const auto agent, one.visit.Agent());
  EnrollmentClient node(*agent, one.facts.installed.tls_folder);
  if (one.plan.certificate) {
    CertificateOrder order = {one.host.name, kNodeRole, {}, days_};
    ASSIGN_OR_RETURN(const std::string key, node.MakeKey());
    ASSIGN_OR_RETURN(const Certificate certificate, authority_.Certify(order, key));
    const Status stored = node.Certify(certificate, *one.facts.authority);
    if (StrContains(MessageOf(stored), "clock") || StrContains(MessageOf(stored), "expired at")) {
      return Error(stored)
          .In("on the host")
          .Id("tls.expired")
          .Fix("Compare the host's clock with this machine's, and correct the one that is wrong.");
    }
    RETURN_IF_ERROR(stored);
  }
  return node.Share(one.facts.revoked).status();
}

Status Enroller::Prove(Case& one, Enrollment& result) const {
  const int port = one.plan.port != 0 ? one.plan.port : one.facts.installed.port;
  if (one.purpose == Purpose::kRepair) {
    if (!one.plan.start) return OkStatus();
    const Listener listener = FindListener(one.visit, one.host, port);
    if (!listener.known || listener.shows) return OkStatus();
    return Refused("nothing answers on its port {}", port).Id("agent.start");
  }
  const auto agent = trust_->Dial(one.host);
  if (agent.ok()) {
    result.version = Printable((*agent)->hello().version());
    result.expires = EnrollmentClient(**agent).certificate()->expires();
    return OkStatus();
  }
  ASSIGN_OR_RETURN(const auto running, one.visit.Run(Format("systemctl is-active {}", kAgentUnit)));
  const Listener listener = FindListener(one.visit, one.host, port);
  if (running.exit_status != 0 || (listener.known && !listener.shows) ||
      (one.facts.answers && (one.plan.program || one.plan.yield))) {
    return Refused("{}", MessageOf(agent.status())).Id("agent.start");
  }
  if (IdOf(agent.status()) != "node.unreachable") return agent.status();
  return Unavailable("the agent runs, but this controller does not reach it: {}",
                     MessageOf(agent.status()))
      .Id("node.unreachable")
      .Fix("Open port {} to the controller, or give the host `transport: ssh`.", one.host.port);
}

Status Enroller::Install(Case& one, const Watcher& watcher, Enrollment& result) const {
  const AgentPlan& plan = one.plan;
  const Installation& found = one.facts.installed;
  std::string copy;
  if (plan.program || plan.certificate || plan.revocations || plan.must_reload) {
    watcher.doing("sending the agent");
    ASSIGN_OR_RETURN(copy, one.visit.Copy(watcher.sent));
  } else if (plan.unit || plan.enable || plan.port != 0 || found.needs_reload) {
    // It is only to reload systemd, which these steps can do without.
    copy = one.visit.Copy(watcher.sent).value_or("");
  }
  if (plan.must_reload) RETURN_IF_ERROR(CheckHostMayReload(one.visit, copy));
  if (plan.certificate) {
    ASSIGN_OR_RETURN(const auto kept, one.visit.Run(KeepTlsScript(found)));
    if (kept.exit_status != 0)
      return Refused("cannot keep the old key: {}", Printable(Trim(kept.output)));
  }
  if (plan.certificate || plan.revocations) RETURN_IF_ERROR(Certify(one));
  if (plan.start)
    watcher.doing(found.active ? "restarting the agent, once any change has ended"
                               : "starting the agent");
  ASSIGN_OR_RETURN(const auto installed, one.visit.Run(InstallScript(found, plan, copy)));
  if (installed.exit_status != 0) {
    const Strings said = Split(installed.output, "\n");
    return Undone(StrContains(installed.output, "Job for") || said.empty()
                      ? "the agent did not start"
                      : "the agent could not be installed: " + said[0],
                  installed, found, result);
  }
  Status proven = Prove(one, result);
  if (IdOf(proven) == "agent.start") {
    ASSIGN_OR_RETURN(const auto undone, one.visit.Run(UndoScript(found, plan, copy)));
    return Undone("the agent does not work: " + MessageOf(proven), undone, found, result);
  }
  result.outcome = v1::Report::CHANGED;
  RETURN_IF_ERROR(one.visit.Run(CommitScript(found, plan.program ? copy : "")).status());
  return proven;
}

Enrollment Enroller::Examine(const Host& host, Purpose purpose) const {
  auto one = Open(host, purpose);
  if (!one.ok()) return {.error = one.status()};
  Enrollment result = {one->plan.needs};
  if (!result.needs.mends.empty()) return result;
  if (purpose == Purpose::kEnroll) result.error = Prove(*one, result);
  result.outcome = v1::Report::UNCHANGED;
  return result;
}

Enrollment Enroller::Mend(const Host& host, Purpose purpose, const Watcher& watcher) const {
  auto one = Open(host, purpose);
  if (!one.ok()) return {.error = one.status()};
  Enrollment result = {one->plan.needs};
  if (result.needs.mends.empty()) {
    if (purpose == Purpose::kEnroll) result.error = Prove(*one, result);
    result.outcome = v1::Report::UNCHANGED;
  } else if (purpose != Purpose::kUnenroll) {
    result.error = Install(*one, watcher, result);
  } else {
    watcher.doing("removing the agent, once any change has ended");
    const Installation& found = one->facts.installed;
    // The installed agent may be too old to say whether systemd can be reloaded.
    const std::string copy = found.enrolled ? one->visit.Copy(watcher.sent).value_or("") : "";
    const auto removed = one->visit.Run(RemovalScript(found, copy));
    result.error = removed.status();
    if (removed.ok()) result.outcome = v1::Report::CHANGED;
    if (removed.ok() && removed->exit_status != 0) {
      result.error = Refused("the agent is not wholly removed: {}", Trim(removed->output))
                         .Id("agent.install")
                         .Fix("Mend that, and run the command again.");
    }
  }
  return result;
}

}  // namespace gpuform::controller
