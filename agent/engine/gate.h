// The doctor as the gate of a change: an error that the change would bring stops it, and one that
// was there before is only reported.
#pragma once

#include "agent/doctor/doctor.h"
#include "agent/engine/store.h"
#include "agent/resources/draft.h"
#include "common/protocol.h"

namespace gpuform {

// Adds what the doctor should know of a node with these records.
void BriefDoctor(const stored::Node& node, const v1::Stack& stack,
                 const std::vector<stored::Tree>& trees, Consultation& consultation);

// Use it from one thread. `draft` must outlive it, and have its trees built.
class Gate {
 public:
  Gate(const Draft& draft, const std::vector<stored::Tree>& trees);

  // Judges a rehearsal of the switch. Where there can be none, the judgement waits for AfterSwitch.
  void BeforeSwitch();
  void AfterSwitch();

  bool is_open() const { return !Any(findings_, Blocks); }
  // The errors, new, old or waived.
  const std::vector<v1::Finding>& findings() const { return findings_; }

 private:
  void Compare(const v1::Report& after);

  const Draft& draft_;
  Consultation old_;
  Consultation new_;
  std::optional<v1::Report> before_;
  bool rehearsed_ = false;
  std::vector<v1::Finding> findings_;
};

}  // namespace gpuform
