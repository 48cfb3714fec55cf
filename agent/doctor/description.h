// Describes what is on a node as a stack, which `gpuform adopt` turns into a playbook. Only reads.
#pragma once

#include "agent/doctor/doctor.h"

namespace gpuform::agent {

// Returns a report whose `stack` lists the toolkits, libraries, environments and services as they
// were found. Nothing has checked that it would plan. Its findings say what a playbook could not
// rebuild. Fails if the host or one of its toolkits cannot be read.
StatusOr<v1::Report> DescribeNode(const v1::DescribeRequest& request);

// Adds the warning adopt.unrebuildable to `report`: the stack could not rebuild `subject`.
void FlagUnrebuildable(v1::Report& report, const std::string& subject, const std::string& summary,
                       const std::string& cause, const std::string& fix);

// The version of `package` to compare with the pins of `spec`. An environment that is as found may
// be pinned as its metadata and `pip freeze` have it, without the wheel's label, if that label is
// for the environment's own CUDA.
std::string VersionToCompare(const v1::Python& spec, const facts::Inventory::Package& package);

// Whether a playbook can say name==version.
inline bool IsPinnable(const std::string& name, const std::string& version) {
  return IsWord(name, "._-") && IsWord(version, "._+!-~");
}

}  // namespace gpuform::agent
