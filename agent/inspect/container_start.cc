#include "agent/inspect/container_start.h"

#include "agent/inspect/compose_file.h"
#include "agent/inspect/container_gpus.h"
#include "agent/inspect/podman_store.h"
#include "agent/inspect/shell_script.h"
#include "common/elf.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using facts::Container;

// The package podman-docker has a script named docker that runs Podman.
bool IsPodmanInDisguise(const std::string& program) {
  return BaseName(program) == "docker" &&
         (BaseName(RealPath(program).value_or("")) == "podman" ||
          (!ElfFile::HasMagic(program) &&
           StrContains(ReadFile(program, 4096).value_or(""), "podman")));
}

void ApplyImage(const ContainerImage& image, Container& container) {
  container.set_image_id(image.id);
  Settings variables = ParseSettings(image.variables, "its image");
  for (const facts::Setting& own : container.variables())
    Set(variables, own.name(), own.value(), "its command");
  *container.mutable_variables() = variables;
  if (container.has_entrypoint()) return;
  container.set_entrypoint(Join(image.entrypoint, " "));
  if (container.arguments().empty())
    container.mutable_arguments()->Assign(image.arguments.begin(), image.arguments.end());
}

// `Engine` is a PodmanStore or a DockerDaemon. What it lacks is no error, and leaves image_id
// empty.
template <typename Engine>
Status LookUpImage(const Engine& engine, Container& container) {
  if (container.must_exist()) {
    const StatusOr<Container> made = engine.FindContainer(container.name());
    if (!made.ok()) return absl::IsNotFound(made.status()) ? OkStatus() : made.status();
    container.MergeFrom(*made);
    container.clear_id();
    container.clear_pid();
  }
  if (!container.must_exist() && !container.name().empty()) {
    const StatusOr<Container> holder = engine.FindContainer(container.name());
    container.set_name_is_taken(holder.ok() && !holder->removes_itself());
  }
  auto image = engine.FindImage(container.must_exist() ? container.image_id() : container.image());
  if (absl::IsNotFound(image.status()) && container.has_other_image_name())
    image = engine.FindImage(container.other_image_name());
  if (image.ok()) ApplyImage(*image, container);
  return absl::IsNotFound(image.status()) ? OkStatus() : image.status();
}

void AskEngine(const ContainerCommand& command, const facts::Subject& subject, bool docker_runs,
               Container& container) {
  Status asked = Unavailable("Docker's daemon does not run");
  if (command.engine == Container::PODMAN) {
    const auto store = PodmanStore::Locate(subject.user(), subject.environment(), command.store);
    asked = store.ok() ? LookUpImage(*store, container) : store.status();
    const std::string folder = Parent(subject.engine_command(0));
    ResolvePodmanGpus(folder + "/podman", command.cdi_folders, container);
    // podman-compose turns a service's reservation of GPUs into CDI devices, and not into --gpus.
    if (command.action == ContainerCommand::Action::kCompose) {
      container.clear_toolkit_fault();
      container.clear_toolkit_fix();
    }
  } else if (docker_runs) {
    const DockerDaemon daemon(command.socket);
    const StatusOr<DockerDaemon::Info> info = daemon.ReadInfo();
    asked = info.ok() ? LookUpImage(daemon, container) : info.status();
    if (asked.ok()) ResolveDockerGpus(*info, container);
  }
  if (asked.ok()) return;
  container.set_why_unknown(MessageOf(asked));
  container.set_gets_gpus(AsksForGpus(container));
}

// systemd makes a unit's RuntimeDirectory, StateDirectory and the like as it starts the unit.
bool IsSureToBeMissing(const std::string& path) {
  const bool systemd_may_make_it =
      Any(Strings{"/run", "/var/run", "/var/lib", "/var/cache", "/var/log"},
          [&](auto& folder) { return IsWithin(path, folder); });
  return !systemd_may_make_it && !StrContains(path, kUnknownText) && !RealPath(path) &&
         errno == ENOENT;
}

}  // namespace

StatusOr<ContainerCommand> ReadEngineCommand(const facts::Subject& subject, Strings& files) {
  if (subject.engine_command().empty()) return NotFound("it has no such command");
  Strings words(subject.engine_command().begin(), subject.engine_command().end());
  if (IsPodmanInDisguise(words[0])) words[0] = "podman";
  const std::string& folder = subject.working_directory();
  ASSIGN_OR_RETURN(ContainerCommand command,
                   ParseContainerCommand(words, subject.environment(), folder));
  if (command.engine == Container::DOCKER && command.socket.empty()) {
    const auto config = ReadDocument(subject.user().home() + "/.docker/config.json");
    const std::string context = config.ok() ? TextAt(*config, "currentContext") : "";
    if (!context.empty() && context != "default")
      return Refused("its user has chosen Docker's context {}", context);
  }
  if (command.action != ContainerCommand::Action::kCompose) return command;
  ASSIGN_OR_RETURN(ComposeProject project,
                   ReadComposeProject(command.compose, subject.environment(), folder));
  command.containers = std::move(project.containers);
  files.insert(files.end(), project.files.begin(), project.files.end());
  return command;
}

void AddAskedContainers(const ContainerCommand& command, const UnitFile& file, bool docker_runs,
                        facts::Subject& subject) {
  for (Container container : command.containers) {
    container.set_engine(command.engine);
    container.set_is_detached(command.detaches);
    AskEngine(command, subject, docker_runs, container);
    // Any other command of the unit may be the one that removes the last container.
    const bool is_only_command =
        !subject.unit().has_preparation() && Split(file.exec_lines, "\n").size() == 1;
    for (const std::string& path : command.needed_paths) {
      if (!subject.unit().has_preparation() && IsSureToBeMissing(path))
        container.add_missing_paths(path);
    }
    const bool keeps_name = command.action == ContainerCommand::Action::kRun && !command.replaces &&
                            !container.name().empty() && is_only_command;
    if (!keeps_name) container.clear_name_is_taken();
    // Podman's --rm is the work of a process in the unit, which such a stop can end too early.
    const bool is_removed =
        command.removes && (command.engine == Container::DOCKER || !file.stops_all_at_once);
    container.set_name_may_stay(keeps_name && !is_removed);
    // The unit writes the spec anew before each start, so the present one says nothing.
    if (StrContains(file.exec_lines, "cdi generate")) container.clear_cdi_devices();
    *subject.add_containers() = container;
  }
}

}  // namespace gpuform::agent
