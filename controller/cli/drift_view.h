// Drift, as people read it.
#pragma once

#include "common/report/reports.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

struct HostState {
  std::string host;
  v1::NodeState state;
  // If not, the state has only a report, which says why.
  bool answered = true;
};

// Hosts that have drifted in the same way are shown once.
std::string DriftText(const std::vector<HostState>& hosts, bool color);
Json DriftsJson(const std::vector<HostState>& hosts);
// 1 for drift or a failure; else 3 for a host that is pending or did not answer; else 0.
int DriftStatus(const std::vector<HostState>& hosts);
std::string HoldText(const v1::Hold& hold);

}  // namespace gpuform::controller
