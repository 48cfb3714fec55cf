// The commands that need hosts but no playbook.
#include "controller/cli/carry_out.h"
#include "controller/cli/commands.h"
#include "controller/cli/workspace.h"

namespace gpuform::controller {
namespace {

StatusOr<std::unique_ptr<Fleet>> ConnectToNamed(const Options& options, bool changing,
                                                Console& console) {
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, inventory.Select(options.hosts));
  return Connect(hosts, options, changing, console);
}

}  // namespace

StatusOr<int> ShowStatus(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const auto fleet, ConnectToNamed(options, false, console));
  fleet->Check(options.verify);
  return console.Print(fleet->Reports(), View::kStatus);
}

StatusOr<int> Doctor(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const v1::DoctorRequest request, options.doctor.Request(options.local));
  ASSIGN_OR_RETURN(const auto fleet, ConnectToNamed(options, false, console));
  fleet->Doctor(request);
  return console.Print(fleet->Reports(), View::kDoctor);
}

StatusOr<int> RollBack(const Options& options, Console& console) {
  if (options.hosts.empty() && !options.local) {
    return Invalid("rollback needs the hosts to roll back").Fix("Name them, or write `all`.");
  }
  v1::PlanRequest request;
  v1::Rollback& rollback = *request.mutable_rollback();
  if (options.to) rollback.set_to(*options.to);
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, inventory.Select(options.hosts));
  ASSIGN_OR_RETURN(const auto fleet, Connect(hosts, options, true, console));
  fleet->Plan(request);
  ASSIGN_OR_RETURN(const Outcome outcome,
                   CarryOut(*fleet, {"rollback", inventory.hosts}, options, console));
  return PrintOutcome(outcome, console);
}

StatusOr<int> CollectGarbage(const Options& options, Console& console) {
  v1::PlanRequest request;
  request.mutable_collect()->set_keep(options.keep);
  request.mutable_collect()->set_discard_local(options.discard_local);
  ASSIGN_OR_RETURN(const auto fleet, ConnectToNamed(options, true, console));
  fleet->Plan(request);
  ASSIGN_OR_RETURN(const bool agreed, console.Agree(*fleet, options.discard_local));
  if (agreed) fleet->Apply();
  return console.Print(fleet->Reports(), View::kResult);
}

StatusOr<int> ShowGenerations(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const auto fleet, ConnectToNamed(options, false, console));
  fleet->ListGenerations();
  return console.Print(fleet->Reports(), View::kGenerations);
}

}  // namespace gpuform::controller
