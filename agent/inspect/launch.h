// Follows a command through wrapper scripts, `env` and their like, to the program that it ends up
// running and the variables that it has by then. Nothing is run.
#pragma once

#include "agent/inspect/settings.h"

namespace gpuform::agent {

struct Launch {
  Settings environment;
  std::string working_directory = "/";
  // The program, as it was named: a venv's python is not resolved.
  std::string program;
  Strings arguments;
  bool is_python = false;
  // Why it cannot start, if it cannot.
  std::string fault;
  // Why the program is not known, if it is not.
  std::string opaque;
  // The text of the commands and scripts that were followed.
  std::string scripts;
  // The variables that a container's engine or sudo does not pass on, each with that program.
  Settings cut_off;
};

// `start` has the environment and the working directory.
Launch FollowLaunch(const Strings& command, const std::string& origin, Launch start);

// What a login shell of the user with that home folder would set or change.
Settings ReadProfile(const std::string& home);

}  // namespace gpuform::agent
