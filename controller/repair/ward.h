// The hosts of one repair: what is wrong with each and with its agent, and what became of that.
// The change of their stacks is a rollout like any other. Use it from one thread.
#pragma once

#include "controller/enroll/agent_care.h"
#include "controller/fleet/fleet.h"

namespace gpuform::controller {

class Ward {
 public:
  // Without `care`, agents are not looked after. `fleet` must outlive the ward.
  Ward(Fleet& fleet, std::optional<AgentCare> care, bool restart);

  void Diagnose();
  // With what mending its agent takes as each one's changes.
  std::vector<HostReport> Diagnoses() const;

  // Hosts whose stack cannot be judged until their records are mended or a change is undone.
  size_t NeedFirstAid() const;
  // Sees to those, and diagnoses them again.
  void GiveFirstAid();
  size_t NeedAgentCare() const;
  // Does nothing a second time.
  void MendAgents();

  // Plans the prescriptions. Hosts that have none leave the fleet.
  void Plan(const Cache& cache);
  // The diagnoses, with the plans.
  std::vector<HostReport> Prospects() const;
  // The last word on each host, given how the plans ended. A host that was changed is diagnosed
  // again.
  std::vector<HostReport> Discharge(const std::vector<HostReport>& outcomes, Progress& progress);
  // The diagnoses, for a repair that was not agreed to.
  std::vector<HostReport> Declined() const;

 private:
  struct Patient {
    v1::Report diagnosis;
    AgentNeeds agent;
    // From a daemon that answers, but would not start again.
    std::string complaint;
    // What was done outside the stack's transaction.
    Strings done;
    bool planned = false;
  };
  Patient& Of(const Fleet::Member& member) { return patients_[&member - fleet_.members().data()]; }
  Status Prescribe(Fleet::Member& member, Progress::Task& task);
  // Takes the reports of the members that have just dropped out.
  void NoteDropouts();
  // Adds what the patient's agent needs, and what was done for it.
  static v1::Report WithAgent(v1::Report report, const Patient& patient);

  Fleet& fleet_;
  const std::optional<AgentCare> care_;
  v1::PrescribeRequest request_;
  // One for each member.
  std::vector<Patient> patients_;
};

}  // namespace gpuform::controller
