// Turns a report's failed checks into findings, each with its next step. Pure.
#pragma once

#include "gpuform/v1/report.pb.h"
#include "gpuform/v1/stack.pb.h"

namespace gpuform::agent {

using Waivers = google::protobuf::RepeatedPtrField<v1::Waiver>;
void Waive(const Waivers& waivers, v1::Finding& finding);

// Adds a finding for each check that failed or is unknown, drift first, and sets the state. A
// probe that fails on a drifted node is taken to follow from drift in what it uses.
void Diagnose(const Waivers& waivers, v1::Report& report);

// Whether it failed or is unknown, and the finding that it gives is not waived.
bool Fails(const Waivers& waivers, const v1::Check& check);

}  // namespace gpuform::agent
