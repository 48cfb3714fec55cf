// Reads a command line of Docker or Podman: which containers it starts, and with what.
#pragma once

#include <vector>

#include "agent/inspect/settings.h"
#include "common/status.h"

namespace gpuform::agent {

struct ContainerCommand {
  enum class Action : uint8_t { kRun, kStart, kCompose };
  // What `compose up` is told.
  struct Compose {
    Strings files;
    Strings variable_files;
    Strings profiles;
    std::string project;
    std::string folder;
    // Empty for all.
    Strings services;
    bool starts_dependencies = true;
    // The values of --scale, each SERVICE=COUNT.
    Strings scales;
  };

  facts::Container::Engine engine = facts::Container::PODMAN;
  Action action = Action::kRun;
  // Podman's --root and --cdi-spec-dir; and Docker's socket, if it is not the usual one.
  std::string store;
  Strings cdi_folders;
  std::string socket;
  // For kRun its one container, and for kStart each by its name alone.
  std::vector<facts::Container> containers;
  Compose compose;
  // The paths on the host without which kRun fails.
  Strings needed_paths;
  bool detaches = false;
  // --rm and --replace.
  bool removes = false;
  bool replaces = false;
};

// Whether `name` is a program that ParseContainerCommand knows.
bool IsDockerOrPodman(const std::string& name);

// Whether the words have a verb that starts containers, and so are worth parsing.
bool MayStartContainers(const Strings& words);

// `variables` and `folder` are those of the command's process. It fails, with a reason for people,
// for what it cannot be sure of: another verb, a remote engine, or an option that is too new.
StatusOr<ContainerCommand> ParseContainerCommand(const Strings& words, const Settings& variables,
                                                 const std::string& folder);

// These add the value of one -p, -v or --device, in the syntax that compose files share.
void AddPublishedPort(const std::string& value, facts::Container& container);
void AddVolume(const std::string& value, const std::string& folder, facts::Container& container);
void AddDevice(const std::string& value, facts::Container& container);

// `path` as seen from `folder`.
std::string PathFrom(const std::string& folder, const std::string& path);

}  // namespace gpuform::agent
