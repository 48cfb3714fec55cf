// The hosts of one `gpuform repair`: what is wrong with each and with its agent, and what became
// of that. Use it from one thread.
//
// A host can need three things, in this order: the recovery of its state (an interrupted change,
// or a damaged database), the repair of its agent's installation, and a change to its stack. The
// session does the first two, and plans the third, which is then a rollout like any other.
#pragma once

#include "controller/enroll/enroller.h"
#include "controller/fleet/fleet.h"

namespace gpuform::controller {

class RepairSession {
 public:
  // With no `enroller`, as under --local, agents are not inspected. It and `fleet` must outlive the
  // session. `request` says what a repair may do besides its usual fixes.
  RepairSession(Fleet& fleet, const Enroller* enroller, const v1::PrescribeRequest& request);

  // Asks each node for its findings and the stack that would repair them. Changes nothing.
  void Diagnose();
  // Each host's diagnosis, with the recovery and the agent's repair as its changes.
  std::vector<HostReport> Diagnoses() const;

  // The hosts whose stack cannot be diagnosed until their state is recovered.
  size_t CountNeedingRecovery() const;
  // Recovers those hosts, and diagnoses them again.
  void RecoverState();

  size_t CountNeedingAgentRepair() const;
  // Repairs the agents over SSH. A second call does nothing.
  void RepairAgents();

  // Plans each node's repairing stack. A host that has none leaves the fleet.
  void PlanStacks(const Cache& cache);

  // Each of these gives the command's result.
  // The diagnoses, with the plans.
  std::vector<HostReport> DryRunReports() const;
  // The diagnoses, with the outcome REFUSED for each host that would have changed.
  std::vector<HostReport> DeclinedReports() const;
  // `outcomes` says how the plans ended. A host whose stack was changed is diagnosed again.
  std::vector<HostReport> FinalReports(const std::vector<HostReport>& outcomes, Progress& progress);

 private:
  struct HostRepair {
    v1::Report diagnosis;
    // What its agent's installation still needs.
    AgentNeeds agent;
    // Why its daemon, which answers, would not start again. Empty if it would.
    std::string daemon_fault;
    // The steps that were taken outside the stack's transaction.
    Strings done;
    bool has_plan = false;
  };

  HostRepair& RepairOf(const Fleet::Member& member) { return hosts_[fleet_.IndexOf(member)]; }
  Status DiagnoseStack(Fleet::Member& member, Progress::Task& task);
  void DiagnoseAgent(const Fleet::Member& member);
  // For a host that has dropped out, the reason takes the place of its diagnosis.
  void KeepReportsOfDroppedHosts();
  // The state of a host after the change that `changed` reports.
  v1::Report DiagnoseAgain(const Host& host, v1::Report changed, Progress& progress) const;
  // Adds to `report` what the host's agent needs, and what was done outside the transaction.
  static v1::Report WithAgentSteps(v1::Report report, const HostRepair& host);

  Fleet& fleet_;
  const Enroller* const enroller_;
  v1::PrescribeRequest request_;
  // One for each member of the fleet.
  std::vector<HostRepair> hosts_;
};

}  // namespace gpuform::controller
