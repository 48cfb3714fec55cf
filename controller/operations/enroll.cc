#include "controller/operations/enroll.h"

#include "common/findings.h"
#include "common/folder.h"
#include "common/parallel.h"
#include "controller/operations/connections.h"
#include "controller/operations/workspace.h"

namespace gpuform::controller {
namespace {

bool HasPendingSteps(const EnrollResult& result) {
  return result.error.ok() && result.outcome == v1::Report::OUTCOME_UNSPECIFIED;
}

v1::Report AgentReport(const EnrollResult& result, AgentGoal goal) {
  v1::Report report;
  report.set_outcome(result.outcome);
  report.set_state(goal == AgentGoal::kEnroll ? v1::Report::VERIFIED : v1::Report::UNMANAGED);
  if (HasPendingSteps(result)) report.set_state(v1::Report::PENDING);
  if (HasPendingSteps(result) || result.outcome == v1::Report::CHANGED) {
    for (const std::string& step : result.needs.steps) {
      v1::Change& change = *report.add_changes();
      change.set_resource("agent");
      change.set_summary(Printable(step));
    }
  }
  if (!result.version.empty()) {
    *report.add_checks() =
        MakeCheck(CheckId::kAgentTls, kAgentUnit, v1::Check::PASS,
                  Format("agent {} answers over mutual TLS; its certificate lasts until {}",
                         result.version, Timestamp(result.expires).substr(0, 10)));
  }
  if (result.error.ok()) return report;
  AddFailure(report, result.error, FindingId::kAgentInstall);
  if (absl::IsUnavailable(result.error)) {
    report.set_state(v1::Report::UNREACHABLE);
  } else if (result.outcome == v1::Report::OUTCOME_UNSPECIFIED) {
    report.set_outcome(v1::Report::REFUSED);
  }
  return report;
}

// A host with `transport: ssh` is enrolled only if it is named, since its site may allow no daemon.
StatusOr<std::vector<Host>> HostsFor(AgentGoal goal, const Options& options, Progress& progress) {
  ASSIGN_OR_RETURN(std::vector<Host> hosts, SelectHosts(options));
  Strings left_out;
  std::erase_if(hosts, [&](const Host& host) {
    const bool is_left_out =
        goal == AgentGoal::kEnroll && host.over_ssh && !Contains(options.hosts, host.name);
    if (is_left_out) left_out.push_back(host.name);
    return is_left_out;
  });
  if (!left_out.empty()) {
    progress.PrintLine(Format("left out for their `transport: ssh`, unless you name them: {}",
                              JoinSome(left_out)));
  }
  if (hosts.empty()) return Invalid("no host is selected").Fix("List your hosts in the inventory.");
  return hosts;
}

}  // namespace

StatusOr<std::vector<HostReport>> ChangeAgents(AgentGoal goal, const Options& options,
                                               UserInterface& user) {
  Connections& connections = Connections::Shared(options, user);
  const Authority authority(StateFolder());
  std::shared_ptr<Trust> trust;
  if (goal == AgentGoal::kEnroll) {
    RETURN_IF_ERROR(authority.CheckPresent());
    ASSIGN_OR_RETURN(trust, connections.trust());
  }
  if (!options.agent.empty() && (!FileSize(options.agent) || IsFolder(options.agent))) {
    return Invalid("--agent names {}, which is no file", options.agent);
  }
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, HostsFor(goal, options, user.progress()));
  RETURN_IF_ERROR(connections.logins().CheckConfig());
  const Enroller enroller(connections.logins(), connections.copies(), authority, trust,
                          options.certificate.days, options.take_over);
  std::vector<EnrollResult> results(hosts.size());
  const auto reports = [&] {
    std::vector<HostReport> all(hosts.size());
    for (size_t i = 0; i < hosts.size(); ++i)
      all[i] = {hosts[i].name, AgentReport(results[i], goal)};
    return all;
  };

  // No progress bars yet, since they would overwrite a login's prompts.
  InParallel(hosts.size(), options.parallel,
             [&](size_t i) { results[i] = enroller.Plan(hosts[i], goal); });
  const size_t pending = std::ranges::count_if(results, HasPendingSteps);
  bool agreed = true;
  if (pending > 0 && !options.yes) {
    user.ShowAgentPlans(reports());
    ASSIGN_OR_RETURN(agreed, user.ConfirmChanging(pending));
  }
  InParallel(hosts.size(), options.parallel, [&](size_t i) {
    if (!HasPendingSteps(results[i])) return;
    if (!agreed) {
      results[i].error = DeclinedByUser();
      return;
    }
    Progress::Task task(user.progress(), hosts[i].name);
    const auto on_sent = [&](uint64_t done, uint64_t total) { task.Advance(done, total); };
    results[i] = enroller.Apply(hosts[i], goal, {ShowOn(task), on_sent});
  });
  return reports();
}

}  // namespace gpuform::controller
