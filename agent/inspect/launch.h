// Follows a command through wrapper scripts, `env` and their like, to the program that it ends up
// running and the variables that it has by then. Nothing is run.
#pragma once

#include "agent/inspect/settings.h"

namespace gpuform::agent {

// The state in which a command reaches its program.
struct Launch {
  Settings environment;
  std::string working_directory = "/";
  // The program's path with links unresolved, since the path of a venv's python selects the venv.
  std::string program;
  Strings arguments;
  bool is_python = false;
  // For users: why the command cannot start. Empty if it can.
  std::string fault;
  // For users: why the program could not be determined. Empty if it could.
  std::string opaque;
  // The text of the commands and scripts that were followed.
  std::string scripts;
  // The variables that sudo or a container engine does not pass on. Each value is that program's
  // name.
  Settings dropped_variables;
  // The last command of Docker or Podman that starts containers, with its program's path.
  Strings engine_command;
};

// Follows `command` from the environment and working directory in `start`. `origin` is the place
// where the command is written, for messages.
Launch FollowLaunch(const Strings& command, const std::string& origin, Launch start);

// The variables of interest to the doctor that a login shell would set, for a user with that home.
Settings ReadProfile(const std::string& home);

}  // namespace gpuform::agent
