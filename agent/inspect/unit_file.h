// A service as systemd would start it, read from its unit file, drop-ins and variable files.
#pragma once

#include "agent/inspect/settings.h"
#include "common/status.h"

namespace gpuform::agent {

struct UnitFile {
  // Its own name, if it was asked for by an alias.
  std::string name;
  // Its file, whether it is enabled, and what is wrong with it.
  facts::Subject::Unit unit;
  std::string user;
  std::string group;
  Strings supplementary_groups;
  std::string working_directory;
  bool working_directory_is_optional = false;
  // It runs in a root folder or an image of its own.
  bool has_own_root = false;
  Settings environment;
  // Its last ExecStart, with variables replaced, and where that stands.
  Strings command;
  std::string command_origin;
  // All of its Exec lines as they are written, which tell the variables that they use.
  std::string exec_lines;
};

// NotFound if there is no such unit, or it is masked. With `drop_in`, it is read as if gpuform's
// drop-in gave it just those variables.
StatusOr<UnitFile> ReadUnitFile(const std::string& name, const Settings* drop_in = nullptr);

// gpuform's own. The operator's override.conf sorts after it, and so has the last word.
inline std::string DropInOf(const std::string& etc, const std::string& unit) {
  return etc + "/systemd/system/" + unit + ".d/90-gpuform.conf";
}

// The playbook's variables, for root's eyes only: systemd shows a drop-in's to every user.
inline std::string VariablesFileOf(const std::string& etc, const std::string& unit) {
  return etc + "/systemd/system/" + unit + ".d/90-gpuform.env";
}

// Every service that has a file, and every enabled instance of a template.
Strings ListServices();

}  // namespace gpuform::agent
