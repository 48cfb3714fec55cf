// The doctor's first step: reads the machine's facts, and finds the subjects (services, processes
// and environments) to diagnose. It runs in a sandboxed child that may read everything, and whose
// root folder is the one being diagnosed.
#pragma once

#include "common/status.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// A request that names neither services nor files is about the whole host.
inline bool NamesServices(const v1::DoctorRequest& request) {
  return request.units_size() + request.pids_size() > 0;
}
inline bool NamesFiles(const v1::DoctorRequest& request) {
  return request.pythons_size() + request.elves_size() + request.toolkits_size() > 0;
}

// Fills in `machine`, whose GPUs must be set already.
void SurveyMachine(facts::Machine& machine);

// Adds subjects to `answer`, and an unknown check for each that cannot be read. It fails only on
// bad input, when something that the request names does not exist.
Status SurveySubjects(const facts::Job& job, facts::Answer& answer);

}  // namespace gpuform::agent
