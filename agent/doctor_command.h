// The command `gpuform-agent doctor`, which diagnoses the local host without a controller.
#pragma once

#include "agent/engine/engine.h"
#include "common/doctor_flags.h"

namespace gpuform::agent {

struct DoctorCommand {
  // Prints the report, and returns the exit status.
  int Run(const Engine& engine) const;
  // Prints an error in the usage, as text or JSON, and returns the exit status for it.
  int PrintError(const Status& error) const;

  // The command line.
  DoctorFlags flags;
  std::string root;
  bool json = false;
};

}  // namespace gpuform::agent
