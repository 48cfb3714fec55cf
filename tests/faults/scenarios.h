// The commands that are broken, each with the node that it starts from.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/host/layout.h"
#include "gpuform/v1/report.pb.h"

namespace gpuform::agent::faults {

// The id of the change that a scenario's command makes, if it makes one.
inline constexpr char kChangeId[] = "the change under test";

const Layout& NodeLayout();
// What the agent does as it starts.
v1::Report Restart();

struct Scenario {
  std::string name;
  // Starts from a bare node.
  std::function<void()> prepare;
  std::function<v1::Report()> command;
  // Of the command when nothing fails.
  v1::Report::Outcome outcome = v1::Report::CHANGED;
  std::function<v1::Report()> recovery = Restart;
  // After an error its work may stand, or be finished by recovery.
  bool goes_only_forward = false;
};

// These two work only in the room.
std::vector<Scenario> Scenarios();
// Fills the empty volumes with what any node has.
void MakeBareNode();

}  // namespace gpuform::agent::faults
