// Writes down what the doctor finds on a node, as a stack.
#pragma once

#include "agent/doctor/doctor.h"

namespace gpuform::agent {

// Report.stack has all of it as found, untried. The findings say what could not be rebuilt.
StatusOr<v1::Report> DescribeNode(const v1::DescribeRequest& request);

// FindingSet in `report` that `subject` could not be rebuilt from its stack.
void FlagUnrebuildable(v1::Report& report, const std::string& subject, const std::string& summary,
                       const std::string& cause, const std::string& fix);

// Whether a playbook can say name==version.
inline bool IsPinnable(const std::string& name, const std::string& version) {
  return IsWord(name, "._-") && IsWord(version, "._+!-~");
}

}  // namespace gpuform::agent
