// Turns a report's failed checks into findings, each with its next step. Pure.
#pragma once

#include "gpuform/v1/report.pb.h"

namespace gpuform {

// Adds a finding for each check that failed or is unknown, drift first, and sets the state. A
// probe that fails on a drifted node is taken to follow from drift in what it uses.
void Diagnose(v1::Report& report);

}  // namespace gpuform
