// The doctor's first look: the machine, and the subjects to judge on it. It runs in a sandboxed
// child that may read everything, and whose root folder is the one being judged.
#pragma once

#include "common/status.h"
#include "gpuform/internal/facts.pb.h"

namespace gpuform::agent {

// A request that names neither is about the whole host.
inline bool NamesServices(const v1::DoctorRequest& request) {
  return request.units_size() + request.pids_size() > 0;
}
inline bool NamesFiles(const v1::DoctorRequest& request) {
  return request.pythons_size() + request.elves_size() + request.toolkits_size() > 0;
}

// Adds to `machine`, which has the GPUs already.
void SurveyMachine(facts::Machine& machine);

// Adds subjects to `answer`, and an unknown check for each that cannot be read. An error is bad
// input: something that the request names is not there.
Status SurveySubjects(const facts::Job& job, facts::Answer& answer);

}  // namespace gpuform::agent
