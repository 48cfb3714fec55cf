#include "controller/operations/repair.h"

#include "controller/operations/connections.h"
#include "controller/operations/workspace.h"
#include "controller/repair/repair_session.h"

namespace gpuform::controller {
namespace {

v1::PrescribeRequest RequestOf(const Options& options) {
  v1::PrescribeRequest request;
  request.set_restart(options.repair.restart);
  request.set_driver(options.repair.driver);
  return request;
}

// The hosts to repair, and the means to reach them and their agents' installations.
struct RepairTargets {
  Inventory inventory;
  // Null for a dry run.
  std::unique_ptr<ChangeRecords> records;
  std::unique_ptr<Fleet> fleet;
  // Null under --local, which has no daemon.
  std::unique_ptr<Enroller> enroller;
};

StatusOr<RepairTargets> ConnectForRepair(FleetAccess intent, const Options& options,
                                         UserInterface& user) {
  RepairTargets targets;
  ASSIGN_OR_RETURN(targets.inventory, LoadInventory(options));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, targets.inventory.Select(options.hosts));
  const bool may_do_without = options.repair.without_database;
  if (may_do_without && hosts.size() > 1) {
    return Invalid(
               "--without-database repairs one host, since it knows no budget, and {} are "
               "selected",
               hosts.size())
        .Fix("Name one, and check the fleet with `gpuform status` before you go on to the next.");
  }
  if (intent == FleetAccess::kChange) {
    ASSIGN_OR_RETURN(ChangeRecords records,
                     may_do_without ? OpenChangeRecordsOrFolder(user) : OpenChangeRecords());
    targets.records = std::make_unique<ChangeRecords>(std::move(records));
  }
  ASSIGN_OR_RETURN(const Fleet::Connector connect,
                   MakeConnector(hosts, options, user, TlsFailure::kTrySsh));
  if (!options.local) {
    Connections& connections = Connections::Shared(options, user);
    RETURN_IF_ERROR(connections.logins().CheckConfig());
    targets.enroller = std::make_unique<Enroller>(
        connections.logins(), connections.copies(), Authority(StateFolder()),
        connections.trust().value_or(nullptr), CertificateOrder().days);
  }
  targets.fleet =
      std::make_unique<Fleet>(hosts, connect, FleetOptions(options, intent), user.progress());
  return targets;
}

}  // namespace

StatusOr<std::vector<HostReport>> PlanRepair(const Options& options, UserInterface& user) {
  ASSIGN_OR_RETURN(const RepairTargets targets,
                   ConnectForRepair(FleetAccess::kRead, options, user));
  RepairSession repair(*targets.fleet, targets.enroller.get(), RequestOf(options));
  repair.Diagnose();
  repair.PlanStacks(Cache(CacheFolder(), user.progress()));
  if (!options.repair.without_database) PreviewHostRecords(*targets.fleet, options, user);
  return repair.DryRunReports();
}

StatusOr<ChangeResult> RepairHosts(const Options& options, UserInterface& user) {
  ASSIGN_OR_RETURN(RepairTargets targets, ConnectForRepair(FleetAccess::kChange, options, user));
  Fleet& fleet = *targets.fleet;
  RepairSession repair(fleet, targets.enroller.get(), RequestOf(options));
  // Asks for consent to the steps that are taken outside a rollout. RollOut asks for its own.
  const auto ask_to_change = [&](size_t hosts) {
    user.ShowDiagnoses(repair.Diagnoses(), /*with_changes=*/true);
    return user.ConfirmChanging(hosts);
  };

  repair.Diagnose();
  // A host that needs recovery cannot have its stack planned yet, so the user is asked about the
  // recovery first.
  if (const size_t hosts = repair.CountNeedingRecovery(); hosts > 0) {
    ASSIGN_OR_RETURN(const bool agreed, ask_to_change(hosts));
    if (!agreed) return ChangeResult{repair.DeclinedReports()};
    repair.RecoverState();
    repair.RepairAgents();
  }

  repair.PlanStacks(Cache(CacheFolder(), user.progress()));
  ChangeResult result = {fleet.Reports()};
  if (fleet.CountActive() > 0) {
    user.ShowDiagnoses(repair.Diagnoses(), /*with_changes=*/false);
    const auto repair_agents = [&] {
      repair.RepairAgents();
      return OkStatus();
    };
    const RolloutCommand command = {
        .verb = kRepairVerb, .inventory = targets.inventory.hosts, .on_consent = repair_agents};
    ASSIGN_OR_RETURN(result, RollOut(fleet, command, *targets.records, options, user));
  } else if (const size_t hosts = repair.CountNeedingAgentRepair(); hosts > 0) {
    ASSIGN_OR_RETURN(const bool agreed, ask_to_change(hosts));
    if (!agreed) return ChangeResult{repair.DeclinedReports()};
    repair.RepairAgents();
  }
  result.reports = repair.FinalReports(result.reports, user.progress());
  return result;
}

}  // namespace gpuform::controller
