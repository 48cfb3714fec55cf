#include "controller/enroll/agent_plan.h"

#include "common/protocol.h"
#include "controller/transport/authority.h"
#include "controller/transport/certificate_advice.h"

namespace gpuform::controller {
namespace {

// Why a node needs a new certificate.
struct CertificateFault {
  // Completes "its certificate ...".
  std::string what;
  // The daemon cannot start with the files as they are.
  bool prevents_start = false;
  // Someone decided this, so a repair must not undo it.
  bool is_deliberate = false;
  // The host obeys another authority.
  bool is_foreign = false;
};

bool IsFromAnotherAuthority(const std::optional<Certificate>& certificate,
                            const AgentFacts& facts) {
  return certificate && facts.authority &&
         IdOf(certificate->Verify(*facts.authority, "")) == FindingId::kTlsAuthority;
}

// By the best evidence that is left: its certificate, its ca.pem, or what its daemon still shows.
bool BelongsToAnotherFleet(const AgentFacts& facts) {
  const Installation& found = facts.installed;
  if (found.certificate) return IsFromAnotherAuthority(found.certificate, facts);
  return IsFromAnotherAuthority(found.authority ? found.authority : facts.shown, facts);
}

std::optional<CertificateFault> FindCertificateFault(const Host& host, const AgentFacts& facts,
                                                     AgentGoal goal) {
  const Installation& found = facts.installed;
  const bool lacks_key = !found.has_key || facts.wrong_key;
  const bool is_incomplete = !found.certificate || !found.authority || lacks_key;
  const auto deliberate = [&](std::string what, bool is_foreign = false) {
    return CertificateFault{std::move(what), is_incomplete, /*is_deliberate=*/true, is_foreign};
  };
  const auto accidental = [&](std::string what) {
    return CertificateFault{std::move(what), is_incomplete};
  };

  if (BelongsToAnotherFleet(facts)) {
    return deliberate("is from another fleet's authority", /*is_foreign=*/true);
  }
  if (!found.certificate) return accidental("is missing");
  const Certificate& certificate = *found.certificate;
  if (facts.revoked.RevokedAt(certificate)) return deliberate("is revoked");
  if (facts.authority && (certificate.role() != kNodeRole || !certificate.MatchesHost(host.name))) {
    return deliberate(Format("is that of the {} '{}'", certificate.role(), certificate.name()));
  }
  if (lacks_key) return accidental("has lost its key");
  if (!found.authority || IsFromAnotherAuthority(found.authority, facts)) {
    return accidental("has lost its authority");
  }
  if (certificate.expires() < std::time(nullptr)) return accidental("has expired");
  if (goal == AgentGoal::kEnroll && IsDueForRenewal(certificate)) {
    return accidental("is due for renewal");
  }
  return std::nullopt;
}

std::string InstallProgramStep(const Installation& found, const AgentProgram& wanted) {
  if (found.sha256.empty()) return Format("install {}", found.program);
  if (found.runs_package) {
    return Format("install {}, to run in place of the package's, which differs", found.program);
  }
  if (found.version.empty()) return Format("replace {}, which does not run", found.program);
  return Format("replace {} with {}", found.version, wanted.path);
}

// A package's file is left to its package manager, unless it is broken.
Status PlanProgram(const Installation& found, const AgentProgram& wanted, AgentPlan& plan) {
  plan.use_package = found.searches_path && !found.runs_package && !found.from_tarball &&
                     found.package_sha256 == wanted.sha256;
  if (plan.use_package) {
    plan.needs.steps.push_back(
        Format("delete {}, since the package has this agent", found.program));
    return OkStatus();
  }
  plan.install_program = found.sha256 != wanted.sha256 || found.version.empty();
  if (!plan.install_program) return OkStatus();
  if (found.program == kPackagedAgent && !found.version.empty()) {
    return Refused("the unit names {}, which is a package's and differs from {}", found.program,
                   wanted.path)
        .Id(FindingId::kAgentInstall)
        .Fix("Upgrade the package, or leave the path out of the unit's ExecStart=.");
  }
  plan.needs.steps.push_back(InstallProgramStep(found, wanted));
  return OkStatus();
}

// Plans a new key and certificate, or says why that is left to the user.
void PlanCertificate(const Host& host, const AgentFacts& facts, const CertificateFault& fault,
                     bool enrolling, AgentPlan& plan) {
  plan.new_certificate = facts.can_sign && (enrolling || !fault.is_deliberate);
  if (plan.new_certificate) {
    Strings& steps = plan.needs.steps;
    if (fault.is_foreign) steps.emplace_back("lock out the operators of the host's present fleet");
    steps.push_back(facts.installed.enrolled
                        ? "make a new key on the host and sign it, since its certificate " +
                              fault.what
                        : "make a key on the host and sign it");
    return;
  }
  std::string advice;
  if (fault.is_foreign) {
    advice = ": ask that fleet's operators for a certificate of theirs";
  } else if (facts.can_sign) {
    advice = Format(": run `gpuform enroll {}` to replace it", host.name);
  } else {
    advice = Format(
        ", and this controller has no certificate authority: run `gpuform enroll {}` where that is",
        host.name);
  }
  plan.needs.left_to_user.push_back(Format("the agent's certificate {}{}", fault.what, advice));
}

// A damaged list is always rewritten. One that only lacks entries is updated when enrolling.
void PlanRevocations(const AgentFacts& facts, bool enrolling, AgentPlan& plan) {
  const StatusOr<Revocations>& list = facts.installed.revocations;
  const bool is_damaged = !list.ok();
  plan.send_revocations = is_damaged || (enrolling && !list->Includes(facts.revoked));
  if (!plan.send_revocations) return;
  plan.needs.steps.push_back(
      Format("{} the list of revoked certificates", is_damaged ? "rewrite" : "update"));
}

const char* UnitStepVerb(const Installation& found) {
  if (found.masked) return "unmask";
  return found.has_unit ? "rewrite" : "install";
}

void PlanUnitAndPort(const Host& host, const AgentFacts& facts, bool enrolling, AgentPlan& plan) {
  const Installation& found = facts.installed;
  plan.write_unit = !found.has_unit || found.unit_broken;
  if (plan.write_unit) plan.needs.steps.push_back(Format("{} {}", UnitStepVerb(found), kAgentUnit));

  // A daemon that answers although it listens on another port has a forwarder in front of it.
  const bool changes_port =
      found.port != host.port && (enrolling ? !facts.answers : plan.write_unit);
  // systemd may remember the port of a drop-in that was removed with no reload.
  const bool port_may_be_lost =
      found.unit_remembered && !found.enrolled && host.port != kDefaultPort;
  if (changes_port || port_may_be_lost) {
    plan.port = host.port;
    plan.needs.steps.push_back(Format("have the agent listen on port {}", host.port));
  }
  // systemd forgets a unit that neither runs nor is wanted, and reads its files when it is next
  // used.
  const bool may_be_loaded = found.enrolled || found.unit_remembered;
  plan.must_reload = may_be_loaded && (changes_port || found.masked || found.unit_broken);
}

// A new certificate is no reason to restart: the daemon takes it up as it runs.
void PlanStart(const AgentFacts& facts, bool enrolling, AgentPlan& plan) {
  const Installation& found = facts.installed;
  plan.enable = !found.enabled;
  if (plan.enable) plan.needs.steps.push_back(Format("enable {}", kAgentUnit));

  const bool runs_wanted_program =
      facts.program.ok() && found.sha256 == facts.program->sha256 && !found.process_is_stale;
  const bool files_change =
      plan.install_program || plan.use_package || plan.write_unit || plan.port != 0;
  plan.start = !found.active || facts.hung || files_change || (enrolling && !runs_wanted_program);
  if (!plan.start) return;
  plan.needs.steps.push_back(Format("{} {}{}", found.active ? "restart" : "start", kAgentUnit,
                                    facts.hung ? ", which does not answer" : ""));
}

AgentPlan PlanRemoval(const Installation& found) {
  AgentPlan plan;
  Strings& steps = plan.needs.steps;
  if (found.unit_shipped) {
    if (found.active || found.enabled) steps.push_back(Format("stop and disable {}", kAgentUnit));
  } else if (found.has_unit || found.active) {
    steps.push_back(Format("stop and remove {}", kAgentUnit));
  }
  const bool program_is_ours = !found.sha256.empty() && found.program == kInstalledAgent &&
                               !found.runs_package && !found.from_tarball;
  if (program_is_ours) steps.push_back(Format("delete {}", kInstalledAgent));
  if (found.has_key || found.certificate) {
    steps.push_back(Format("delete the key and certificates in {}", found.tls_folder));
  }
  if (found.has_copies) steps.emplace_back("delete the copies of the agent that SSH left");
  if (found.enrolled && steps.empty()) steps.emplace_back("delete what is left of the agent");
  return plan;
}

Status CheckMayInstall(const Host& host, const AgentFacts& facts) {
  if (!facts.installed.has_systemd) {
    return Refused("systemd does not run on the host, so nothing would keep the agent running")
        .Id(FindingId::kAgentInstall)
        .Fix("Give the host `transport: ssh` in the inventory. That needs no daemon.");
  }
  if (facts.may_take_over || !BelongsToAnotherFleet(facts)) return OkStatus();
  return Refused("the host belongs to another fleet: its agent trusts another authority")
      .Id(FindingId::kTlsAuthority)
      .Fix(
          "{} Only to move the host to this fleet, which locks out all its present operators: "
          "`gpuform enroll {} --take-over`.",
          kAskForCertificate, host.name);
}

}  // namespace

StatusOr<AgentPlan> PlanAgent(const Host& host, const AgentFacts& facts, AgentGoal goal) {
  const Installation& found = facts.installed;
  if (goal == AgentGoal::kUnenroll) return PlanRemoval(found);
  const bool enrolling = goal == AgentGoal::kEnroll;
  AgentPlan plan = {.old_agent_works = facts.answers};
  if (enrolling) {
    RETURN_IF_ERROR(CheckMayInstall(host, facts));
  } else if (!found.enrolled || !found.has_systemd) {
    return plan;
  }

  // A repair that writes this release's unit also installs the program that the unit was made for.
  if (enrolling || found.version.empty() || !found.has_unit || found.unit_broken) {
    RETURN_IF_ERROR(facts.program.status());
    RETURN_IF_ERROR(PlanProgram(found, *facts.program, plan));
  }

  const std::optional<CertificateFault> fault = FindCertificateFault(host, facts, goal);
  if (fault) PlanCertificate(host, facts, *fault, enrolling, plan);
  plan.leaves_fleet = enrolling && BelongsToAnotherFleet(facts);
  const bool can_start = plan.new_certificate || !fault || !fault->prevents_start;
  const bool is_left_alone = !enrolling && fault && fault->is_deliberate;

  // A list in a newer format is not damaged, and must not be replaced.
  if (!absl::IsDataLoss(found.revocations.status())) RETURN_IF_ERROR(found.revocations.status());
  if (can_start && !is_left_alone) PlanRevocations(facts, enrolling, plan);
  PlanUnitAndPort(host, facts, enrolling, plan);
  if (can_start) PlanStart(facts, enrolling, plan);
  return plan;
}

}  // namespace gpuform::controller
