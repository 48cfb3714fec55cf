// The commands that need hosts but no playbook.
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/report/version_table.h"
#include "controller/cli/commands.h"
#include "controller/cli/rollout_view.h"
#include "controller/operations/apply.h"
#include "controller/operations/connections.h"

namespace gpuform::controller {

StatusOr<int> RunStatus(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const auto fleet, ConnectFleet(FleetAccess::kRead, options, console));
  fleet->CheckStatus(options.verify);
  const std::vector<HostReport> reports = fleet->Reports();
  if (!options.table) return console.Print(reports, View::kStatus);
  const VersionTable table = GroupByVersions(reports);
  Json json = RenderJson(reports);
  json["table"] = VersionTableJson(table);
  console.Print(VersionTableText(table, reports, UsesColor(STDOUT_FILENO)), json);
  return ExitStatus(reports, View::kStatus);
}

StatusOr<int> RunDoctor(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const v1::DoctorRequest request, options.doctor.Request(options.local));
  ASSIGN_OR_RETURN(const auto fleet, ConnectFleet(FleetAccess::kRead, options, console));
  fleet->Doctor(request);
  return console.Print(fleet->Reports(), View::kDoctor);
}

StatusOr<int> RunGenerations(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const auto fleet, ConnectFleet(FleetAccess::kRead, options, console));
  fleet->ListGenerations();
  return console.Print(fleet->Reports(), View::kGenerations);
}

StatusOr<int> RunRollback(const Options& options, Console& console) {
  if (options.hosts.empty() && !options.local) {
    return Invalid("rollback needs the hosts to roll back").Fix("Name them, or write `all`.");
  }
  ASSIGN_OR_RETURN(const ChangeResult result, RollBackHosts(options, console));
  return PrintChangeResult(result, console);
}

StatusOr<int> RunGc(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const std::vector<HostReport> reports, CollectGarbage(options, console));
  return console.Print(reports, View::kResult);
}

}  // namespace gpuform::controller
