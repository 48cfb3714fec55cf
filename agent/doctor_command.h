// `gpuform-agent doctor`.
#pragma once

#include "agent/engine/engine.h"
#include "common/doctor_flags.h"

namespace gpuform::agent {

struct DoctorCommand {
  // Prints the report, and returns the exit status.
  int Run(const Engine& engine) const;
  int PrintError(const Status& error) const;

  DoctorFlags flags;
  std::string root;
  bool json = false;
};

}  // namespace gpuform::agent
