#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "controller/cli/carry_out.h"
#include "controller/cli/commands.h"
#include "controller/cli/workspace.h"
#include "controller/repair/ward.h"

namespace gpuform::controller {
namespace {

std::string Text(const std::vector<HostReport>& reports, View view) {
  return RenderText(reports, view, UsesColor(STDOUT_FILENO));
}

// Only the hosts that would change, and only their changes.
std::string PlanText(std::vector<HostReport> reports) {
  std::erase_if(reports, [](auto& one) { return one.report.changes().empty(); });
  for (auto& [host, report] : reports) {
    report.clear_findings();
    report.clear_services();
    report.set_state(v1::Report::PENDING);
    // A plan that is only the agent's has no token of a node's.
    report.mutable_plan()->set_token("-");
  }
  return reports.empty() ? "" : "\n" + Text(reports, View::kPlan);
}

// What comes before a question.
void ShowRepair(const std::string& text, const Options& options) {
  if (!options.json || !options.yes)
    (options.json ? std::cerr : std::cout) << text << "\n" << std::flush;
}

int PrintDryRun(const Ward& ward, const Console& console) {
  const std::vector<HostReport> prospects = ward.Prospects();
  console.Print(Text(prospects, View::kDoctor) + PlanText(prospects), RenderJson(prospects));
  return ExitStatus(prospects, View::kResult);
}

}  // namespace

StatusOr<int> Repair(const Options& options, Console& console) {
  if (options.hosts.empty() && !options.local)
    return Invalid("repair needs the host to repair").Fix("Name it, or add --local for this one.");
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, inventory.Select(options.hosts));
  ASSIGN_OR_RETURN(const Fleet::Connector connect,
                   MakeConnector(hosts, options, console, Reach::kAnyWay));
  std::optional<AgentCare> care;
  if (!options.local) {
    ASSIGN_OR_RETURN(care, MakeAgentCare(options, console));
  }
  const bool dry_run = options.repair.dry_run;
  Fleet fleet(hosts, connect,
              {options.parallel, Actor(), !dry_run, options.wait, options.package_wait},
              console.progress());
  Ward ward(fleet, care, options.repair.restart);
  const auto agreed_to = [&](size_t count) {
    return console.Confirm(Format("Change {}?", Count(count, "host")));
  };
  ward.Diagnose();
  if (!dry_run && ward.NeedFirstAid() > 0) {
    ShowRepair(Text(ward.Diagnoses(), View::kDoctor) + PlanText(ward.Diagnoses()), options);
    ASSIGN_OR_RETURN(const bool agreed, agreed_to(ward.NeedFirstAid()));
    if (!agreed) return console.Print(ward.Declined(), View::kResult);
    ward.GiveFirstAid();
    ward.MendAgents();
  }

  const Cache cache(CacheFolder(), console.progress());
  ward.Plan(cache);
  if (dry_run) return PrintDryRun(ward, console);
  Outcome outcome = {fleet.Reports()};
  if (fleet.Planned() > 0) {
    ShowRepair(Text(ward.Diagnoses(), View::kDoctor), options);
    const auto on_consent = [&] {
      ward.MendAgents();
      return OkStatus();
    };
    ASSIGN_OR_RETURN(
        outcome,
        CarryOut(fleet, {.verb = "repair", .inventory = inventory.hosts, .on_consent = on_consent},
                 options, console));
  } else if (ward.NeedAgentCare() > 0) {
    ShowRepair(Text(ward.Diagnoses(), View::kDoctor) + PlanText(ward.Diagnoses()), options);
    ASSIGN_OR_RETURN(const bool agreed, agreed_to(ward.NeedAgentCare()));
    if (!agreed) return console.Print(ward.Declined(), View::kResult);
    ward.MendAgents();
  }
  outcome.reports = ward.Discharge(outcome.reports, console.progress());
  return PrintOutcome(outcome, console);
}

}  // namespace gpuform::controller
