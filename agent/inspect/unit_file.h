// A service as systemd would start it, read from its unit file, drop-ins and variable files.
#pragma once

#include "agent/inspect/settings.h"
#include "common/status.h"

namespace gpuform::agent {

// The settings of a service that matter to the doctor.
struct UnitFile {
  // The unit's real name, even if it was looked up by an alias.
  std::string name;
  // Its file, whether it is enabled, and what is wrong with it.
  facts::Subject::Unit unit;
  std::string user;
  // systemd picks the user's id at each start, and `user` need not exist.
  bool has_dynamic_user = false;
  std::string group;
  Strings supplementary_groups;
  std::string working_directory;
  bool working_directory_is_optional = false;
  // It has RootDirectory or RootImage, so its paths are not the host's.
  bool has_own_root = false;
  // Its KillMode has a stop signal all of its processes at once, as the default does.
  bool stops_all_at_once = true;
  Settings environment;
  // Its last ExecStart with variables expanded, and the file and line of that.
  Strings command;
  std::string command_origin;
  // All of its Exec lines unexpanded, which show the variables that they use.
  std::string exec_lines;
};

// NotFound if there is no such unit, or it is masked. With `drop_in`, the unit is read as if
// gpuform's drop-in set exactly those variables, which shows the effect of a change before it is
// made.
StatusOr<UnitFile> ReadUnitFile(const std::string& name, const Settings* drop_in = nullptr);

// The path of gpuform's drop-in. The operator's override.conf sorts after it, and so takes
// precedence.
inline std::string DropInOf(const std::string& etc, const std::string& unit) {
  return etc + "/systemd/system/" + unit + ".d/90-gpuform.conf";
}

// The path of the file with the playbook's variables, which only root may read. They are not in the
// drop-in, because systemd shows a drop-in's variables to every user.
inline std::string VariablesFileOf(const std::string& etc, const std::string& unit) {
  return etc + "/systemd/system/" + unit + ".d/90-gpuform.env";
}

// The files that could define the unit, its template's among them. systemd reads the first.
Strings UnitFilesOf(const std::string& name);

// The unit's drop-ins in the order in which they apply: by file name, whatever their folder. Those
// of its template, of its prefixes (a-.service for a-b.service) and of all services count too.
Strings DropInsOf(const std::string& name);

// "a@.service" for "a@1.service". Any other name is returned unchanged.
std::string TemplateOf(const std::string& name);

// Every service that has a file, and every enabled instance of a template.
Strings ListServices();

}  // namespace gpuform::agent
