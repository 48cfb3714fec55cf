// The doctor as the gate of a change: an error that the change would bring stops it, and one that
// was there before is only reported.
#pragma once

#include "agent/doctor/doctor.h"
#include "agent/resources/node_plan.h"
#include "agent/state/store.h"
#include "common/findings.h"

namespace gpuform::agent {

// Adds what the doctor should know of a node with these records.
void AddRecordsToDoctorOptions(const stored::Node& node, const v1::Stack& stack,
                               const std::vector<stored::Tree>& trees, DoctorOptions& options);

// Use it from one thread. `plan` must outlive it, and have its trees built.
class Gate {
 public:
  Gate(const NodePlan& plan, const std::vector<stored::Tree>& trees);

  // Judges a rehearsal of the switch. Where there can be none, the judgement waits for AfterSwitch.
  // `also` is called in the rehearsal too.
  void BeforeSwitch(const std::function<void()>& also);
  void AfterSwitch();
  // After a managed service has failed: adds what the doctor finds in the live stack.
  void ExplainServices();

  bool is_open() const { return !Any(findings_, Blocks); }
  // The errors, new, old or waived.
  const std::vector<v1::Finding>& findings() const { return findings_; }

 private:
  v1::Report DiagnoseNew() const;
  void Compare(const v1::Report& after);

  const NodePlan& plan_;
  DoctorOptions old_;
  DoctorOptions new_;
  std::optional<v1::Report> before_;
  bool rehearsed_ = false;
  std::vector<v1::Finding> findings_;
};

}  // namespace gpuform::agent
