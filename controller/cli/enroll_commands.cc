// The commands that install and remove agents, and the one that revokes certificates.
#include <unistd.h>

#include "common/report/json.h"
#include "controller/cli/agent_view.h"
#include "controller/cli/commands.h"
#include "controller/operations/enroll.h"
#include "controller/operations/revoke.h"

namespace gpuform::controller {
namespace {

StatusOr<int> RunAgentCommand(AgentGoal goal, const Options& options, Console& console) {
  if (options.local) {
    return Invalid("--local runs no daemon, so there is none to install or remove")
        .Fix("List the host in the inventory.");
  }
  ASSIGN_OR_RETURN(const std::vector<HostReport> reports, ChangeAgents(goal, options, console));
  Json json = RenderJson(reports);
  // These commands do not look at the stack.
  for (Json& host : json["hosts"]) host["generation"] = nullptr;
  console.Print(AgentReportsText(reports, UsesColor(STDOUT_FILENO)), json);
  return ExitStatus(reports, View::kResult);
}

}  // namespace

StatusOr<int> RunEnroll(const Options& options, Console& console) {
  return RunAgentCommand(AgentGoal::kEnroll, options, console);
}

StatusOr<int> RunUnenroll(const Options& options, Console& console) {
  return RunAgentCommand(AgentGoal::kUnenroll, options, console);
}

StatusOr<int> RunCertRevoke(const Options& options, Console& console) {
  if (options.local) return Invalid("--local uses no certificates");
  ASSIGN_OR_RETURN(const RevokeResult result, RevokeCertificates(options, console));
  Strings told;
  std::string not_told;
  Json hosts = Json::array();
  for (const auto& [host, status] : result.deliveries) {
    if (status.ok()) {
      told.push_back(host);
    } else {
      not_told += Format("  {}: {}\n", host, MessageOf(status));
    }
    hosts.push_back({{"host", host},
                     {"heard", status.ok()},
                     {"error", status.ok() ? Json() : Json(Printable(MessageOf(status)))}});
  }

  std::string text = Format("revoked the certificates of {}\n", Join(result.names));
  if (!result.names_checked) {
    text += "This authority has no record of whom it has issued to, so check the spelling.\n";
  }
  if (result.own_replaced) text += "This controller's was among them, and it has a new one.\n";
  if (!told.empty()) text += Format("told {}: {}\n", Count(told.size(), "host"), JoinSome(told));
  if (!not_told.empty()) {
    text +=
        "These have not heard yet. Each is told at the next contact over mutual TLS:\n" + not_told;
  }
  if (!result.has_hosts) {
    text += "No inventory lists a host. Each is told at the next contact over mutual TLS.\n";
  }
  console.Print(Printable(text), {{"revoked", result.names}, {"hosts", hosts}});
  return not_told.empty() ? 0 : 3;
}

}  // namespace gpuform::controller
