#include "controller/enroll/agent_plan.h"

#include "common/protocol.h"
#include "controller/transport/authority.h"
#include "controller/transport/joining.h"

namespace gpuform::controller {
namespace {

struct CertificateFault {
  // Follows "its certificate". Empty for none.
  std::string what;
  // The agent cannot start with it.
  bool fatal = false;
  // Replacing it would undo someone's decision.
  bool deliberate = false;
  // The host obeys another authority.
  bool foreign = false;
};

std::string AskForCertificateOrTakeOver(const Host& host) {
  return Format(
      "{} Only to move the host to this fleet, which locks out all its present operators: "
      "`gpuform enroll {} --take-over`.",
      kAskForCertificate, host.name);
}

CertificateFault JudgeCertificate(const Host& host, const AgentFacts& facts, Purpose purpose) {
  const Installation& found = facts.installed;
  const auto foreign = [&](const std::optional<Certificate>& one) {
    return one && facts.authority && IdOf(one->Verify(*facts.authority, "")) == "tls.authority";
  };
  const bool whole = found.certificate && found.authority && found.has_key && !facts.wrong_key;
  const bool serves_another = !found.certificate && !found.authority && foreign(facts.shown);
  if (serves_another || foreign(found.certificate ? found.certificate : found.authority)) {
    return {"is from another fleet's authority", !whole, true, true};
  }
  if (!found.certificate) return {"is missing", true};
  const Certificate& certificate = *found.certificate;
  if (facts.revoked.Covers(certificate)) return {"is revoked", !whole, true};
  if (facts.authority && (certificate.role() != kNodeRole || !certificate.IsFor(host.name))) {
    return {Format("is that of the {} '{}'", certificate.role(), certificate.name()), !whole, true};
  }
  if (!found.has_key || facts.wrong_key) return {"has lost its key", true};
  if (!found.authority || foreign(found.authority)) return {"has lost its authority", !whole};
  if (certificate.expires() < std::time(nullptr)) return {"has expired"};
  if (purpose == Purpose::kEnroll && IsDueForRenewal(certificate)) return {"is due for renewal"};
  return {};
}

// A package's file is left to its package manager, unless it is broken.
Status PlanProgram(const Installation& found, const AgentProgram& wanted, AgentPlan& plan) {
  Strings& steps = plan.needs.mends;
  plan.yield = found.searches && !found.runs_package && !found.unpacked &&
               found.package_sha256 == wanted.sha256;
  if (plan.yield) {
    steps.push_back(Format("delete {}, since the package has this agent", found.program));
    return OkStatus();
  }
  plan.program = found.sha256 != wanted.sha256 || found.version.empty();
  if (!plan.program) return OkStatus();
  if (found.program == kPackagedAgent && !found.version.empty()) {
    return Refused("the unit names {}, which is a package's and differs from {}", found.program,
                   wanted.path)
        .Id("agent.install")
        .Fix("Upgrade the package, or leave the path out of the unit's ExecStart=.");
  }
  steps.push_back(
      found.sha256.empty() ? Format("install {}", found.program)
      : found.runs_package
          ? Format("install {}, to run in place of the package's, which differs", found.program)
      : found.version.empty() ? Format("replace {}, which does not run", found.program)
                              : Format("replace {} with {}", found.version, wanted.path));
  return OkStatus();
}

AgentPlan PlanRemoval(const Installation& found) {
  AgentPlan plan;
  Strings& steps = plan.needs.mends;
  if (found.unit_shipped) {
    if (found.active || found.enabled) steps.push_back(Format("stop and disable {}", kAgentUnit));
  } else if (found.has_unit || found.active) {
    steps.push_back(Format("stop and remove {}", kAgentUnit));
  }
  if (!found.sha256.empty() && found.program == kInstalledAgent && !found.runs_package &&
      !found.unpacked) {
    steps.push_back(Format("delete {}", kInstalledAgent));
  }
  if (found.has_key || found.certificate) {
    steps.push_back(Format("delete the key and certificates in {}", found.tls_folder));
  }
  if (found.has_copies) steps.emplace_back("delete the copies of the agent that SSH left");
  if (found.enrolled && steps.empty()) steps.emplace_back("delete what is left of the agent");
  return plan;
}

}  // namespace

StatusOr<AgentPlan> PlanAgent(const Host& host, const AgentFacts& facts, Purpose purpose) {
  const Installation& found = facts.installed;
  const bool enrolling = purpose == Purpose::kEnroll;
  if (purpose == Purpose::kUnenroll) return PlanRemoval(found);
  AgentPlan plan = {.works = facts.answers};
  if (!enrolling && (!found.enrolled || !found.has_systemd)) return plan;
  if (!found.has_systemd) {
    return Refused("systemd does not run on the host, so nothing would keep the agent running")
        .Id("agent.install")
        .Fix("Give the host `transport: ssh` in the inventory. That needs no daemon.");
  }
  Strings& steps = plan.needs.mends;

  const CertificateFault fault = JudgeCertificate(host, facts, purpose);
  if (fault.foreign && enrolling && !facts.may_take_over) {
    return Refused("the host belongs to another fleet: its agent trusts another authority")
        .Id("tls.authority")
        .Fix("{}", AskForCertificateOrTakeOver(host));
  }

  // An earlier agent would never answer the watchdog of this release's unit.
  if (enrolling || found.version.empty() || !found.has_unit || found.unit_broken) {
    RETURN_IF_ERROR(facts.program.status());
    RETURN_IF_ERROR(PlanProgram(found, *facts.program, plan));
  }

  plan.certificate = !fault.what.empty() && facts.can_sign && (enrolling || !fault.deliberate);
  if (fault.foreign && plan.certificate)
    steps.emplace_back("lock out the operators of the host's present fleet");
  if (plan.certificate) {
    steps.push_back(found.enrolled
                        ? "make a new key on the host and sign it, since its certificate " +
                              fault.what
                        : "make a key on the host and sign it");
  } else if (fault.foreign) {
    plan.needs.left.push_back(
        Format("the agent's certificate {}: ask that fleet's operators for a certificate of theirs",
               fault.what));
  } else if (!fault.what.empty()) {
    plan.needs.left.push_back(
        Format("the agent's certificate {}{}: run `gpuform enroll {}`{}", fault.what,
               facts.can_sign ? "" : ", and this controller has no certificate authority",
               host.name, facts.can_sign ? " to replace it" : " where that is"));
  }
  const bool startable = plan.certificate || !fault.fatal;
  const bool damaged = absl::IsDataLoss(found.revocations.status());
  if (!damaged) RETURN_IF_ERROR(found.revocations.status());
  plan.revocations = startable && (enrolling || !fault.deliberate) &&
                     (damaged || (enrolling && !found.revocations->Includes(facts.revoked)));
  if (plan.revocations) {
    steps.push_back(Format("{} the list of revoked certificates", damaged ? "rewrite" : "update"));
  }

  plan.unit = !found.has_unit || found.unit_broken;
  if (plan.unit) {
    steps.push_back(Format("{} {}",
                           found.masked     ? "unmask"
                           : found.has_unit ? "rewrite"
                                            : "install",
                           kAgentUnit));
  }
  // One that answers on another port has a forwarder in front of it.
  const bool changes_port = found.port != host.port && (enrolling ? !facts.answers : plan.unit);
  // systemd may remember the port of a drop-in that was removed with no reload.
  const bool port_may_be_lost =
      found.unit_remembered && !found.enrolled && host.port != kDefaultPort;
  if (changes_port || port_may_be_lost) {
    plan.port = host.port;
    steps.push_back(Format("have the agent listen on port {}", host.port));
  }
  // systemd forgets a unit that neither runs nor is wanted, and reads its files when it is next
  // used.
  const bool may_be_loaded = found.enrolled || found.unit_remembered;
  plan.must_reload = may_be_loaded && (changes_port || found.masked || found.unit_broken);
  if (!startable) return plan;

  plan.enable = !found.enabled;
  if (plan.enable) steps.push_back(Format("enable {}", kAgentUnit));
  // An agent of this release takes up a new certificate as it runs.
  const bool current = facts.program.ok() && found.sha256 == facts.program->sha256 && !found.stale;
  plan.start = !found.active || facts.hung || plan.program || plan.yield || plan.unit ||
               plan.port != 0 || (!current && (enrolling || plan.certificate));
  if (plan.start) {
    steps.push_back(Format("{} {}{}", found.active ? "restart" : "start", kAgentUnit,
                           facts.hung ? ", which does not answer" : ""));
  }
  return plan;
}

}  // namespace gpuform::controller
