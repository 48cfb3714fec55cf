// A service as systemd would start it, read from its unit file, drop-ins and variable files.
#pragma once

#include "agent/inspect/settings.h"
#include "common/status.h"

namespace gpuform {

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
};

// NotFound if there is no such unit, or it is masked.
StatusOr<UnitFile> ReadUnitFile(const std::string& name);

// Every service that has a file, and every enabled instance of a template.
Strings ListServices();

}  // namespace gpuform
