#include "agent/inspect/compose_file.h"

#include "agent/inspect/document.h"
#include "agent/inspect/ports.h"
#include "agent/inspect/shell_script.h"
#include "agent/inspect/unit_syntax.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr uint64_t kMaxReplicas = 64;

// The value of NAME, NAME:-default or NAME-default. Any other form gives kUnknownText.
std::string ValueOfReference(const std::string& reference, const Settings& variables) {
  const size_t end = std::min(reference.find_first_of(":-?+"), reference.size());
  const facts::Setting* variable = FindSetting(variables, reference.substr(0, end));
  std::string rest = reference.substr(end);
  if (rest.starts_with(':')) {
    if (variable != nullptr && variable->value().empty()) variable = nullptr;
    rest.erase(0, 1);
  }
  if (rest.starts_with('+') || StrContains(rest, "$")) return kUnknownText;
  if (variable != nullptr) return variable->value();
  return rest.starts_with('-') ? rest.substr(1) : "";
}

std::string Interpolate(const std::string& text, const Settings& variables) {
  std::string result;
  for (size_t at = 0; at < text.size() && result.size() < kMaxScriptBytes;) {
    if (text[at] != '$' || text[at + 1] == '$') {
      result += text[at];
      at += text[at] == '$' ? 2 : 1;
    } else if (text[at + 1] == '{') {
      const size_t end = std::min(text.find('}', at), text.size());
      result += ValueOfReference(text.substr(at + 2, end - at - 2), variables);
      at = end + 1;
    } else {
      size_t end = at + 1;
      while (IsWord(text.substr(end, 1), "_")) ++end;
      result += ValueOf(variables, text.substr(at + 1, end - at - 1));
      at = end;
    }
  }
  return result;
}

// The files that Compose reads if it is given none: the first that it finds in `folder` or above,
// and that one's override.
Strings DefaultComposeFiles(std::string folder) {
  for (;; folder = Parent(folder)) {
    for (const char* stem : {"/compose", "/docker-compose"}) {
      const Strings files = Glob(folder + stem + ".y*ml");
      if (files.empty()) continue;
      const Strings overrides = Glob(folder + stem + ".override.y*ml");
      return overrides.empty() ? Strings{files[0]} : Strings{files[0], overrides[0]};
    }
    if (folder == Parent(folder)) return {};
  }
}

// The lines of a .env file or an env_file, with their references unresolved. A name may come twice,
// and its second value may refer to its first.
std::vector<Assignment> AssignmentsOfComposeFile(const std::string& file) {
  std::vector<Assignment> lines =
      ParseVariableFile(file, ReadFile(file, kMaxScriptBytes).value_or(""));
  for (Assignment& line : lines) {
    line.key = line.key.substr(line.key.starts_with("export ") ? 7 : 0);
    line.value = std::string(Trim(line.value.substr(0, line.value.find(" #"))));
  }
  return lines;
}

// Whether a service with these entries is meant to stay up, and is not a job such as a download.
bool IsMarkedAsServer(const std::string& restart, const facts::Container& container) {
  const Strings arguments = Split(Join(container.arguments(), " "), " ");
  return restart == "always" || restart == "unless-stopped" ||
         !container.published_ports().empty() || PortInCommand(arguments).number != 0;
}

// Merges a project's files. Read may be called once.
class ComposeReader {
 public:
  ComposeReader(const ContainerCommand::Compose& command, const Settings& variables)
      : command_(command), variables_(variables) {}

  StatusOr<ComposeProject> Read(const std::string& folder) && {
    Strings files = command_.files;
    for (const std::string& file : files.empty() ? FilesByVariable(folder) : Strings())
      files.push_back(PathFrom(folder, file));
    if (files.empty())
      files = DefaultComposeFiles(command_.folder.empty() ? folder : command_.folder);
    if (files.empty()) return NotFound("there is no compose file in {}", folder);
    folder_ = command_.folder.empty() ? Parent(files[0]) : command_.folder;
    ReadVariableFiles(command_.variable_files.empty() ? Strings{folder_ + "/.env"}
                                                      : command_.variable_files);
    for (const std::string& file : files) RETURN_IF_ERROR(AddFile(file));
    const Strings named = NamedServices();
    for (const auto& [name, parts] : services_) {
      if (named.empty() ? IsInActiveProfile(parts) : Contains(named, name))
        RETURN_IF_ERROR(AddContainersOf(name, parts));
    }
    if (project_.containers.empty()) return Invalid("{} has no service to start", files[0]);
    return std::move(project_);
  }

 private:
  std::string Text(const Document& document, std::string_view keys) const {
    return Interpolate(TextAt(document, keys), variables_);
  }

  Strings FilesByVariable(const std::string& folder) const {
    std::string list = ValueOf(variables_, "COMPOSE_FILE");
    const std::string text = ReadFile(folder + "/.env", kMaxScriptBytes).value_or("");
    for (const Assignment& line :
         list.empty() ? ParseVariableFile("", text) : std::vector<Assignment>()) {
      if (line.key == "COMPOSE_FILE") list = line.value;
    }
    return Split(list, ":");
  }

  // The process's own variables beat those of the files.
  void ReadVariableFiles(const Strings& files) {
    const Settings own = variables_;
    for (const std::string& file : files) {
      project_.files.push_back(file);
      for (const Assignment& line : AssignmentsOfComposeFile(file)) {
        if (FindSetting(own, line.key) == nullptr)
          Set(variables_, line.key, Interpolate(line.value, variables_), "");
      }
    }
  }

  Status AddFile(const std::string& file) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(file, kMaxScriptBytes));
    const StatusOr<Document> document = ParseYamlDocument(text);
    if (!document.ok()) return Error(document.status()).In(file);
    project_.files.push_back(file);
    if (document->contains("name")) name_ = Text(*document, "name");
    const Document& services = ValueAt(*document, "services");
    if (document->contains("include") ||
        Any(services, [](auto& one) { return one.contains("extends"); }))
      return Invalid("{} has `include` or `extends`, which gpuform does not follow", file);
    if (!services.is_object()) return OkStatus();
    for (const auto& service : services.items())
      services_[service.key()].push_back(service.value());
    return OkStatus();
  }

  std::string ProjectOfFiles() const {
    for (const std::string& name :
         {command_.project, ValueOf(variables_, "COMPOSE_PROJECT_NAME"), name_}) {
      if (!name.empty()) return name;
    }
    std::string name = Lower(BaseName(folder_));
    std::erase_if(name, [](char c) { return !IsWord({&c, 1}, "_-"); });
    return name.erase(0, name.find_first_not_of("_-"));
  }

  // The services that the command names, and those that they depend on.
  Strings NamedServices() const {
    Strings names = command_.services;
    for (size_t i = 0; i < names.size() && command_.starts_dependencies; ++i) {
      const auto service = services_.find(names[i]);
      if (service == services_.end()) continue;
      for (const Document& part : service->second) {
        const Document& needs = ValueAt(part, "depends_on");
        for (const auto& need : needs.items())
          AddOnce(names, needs.is_object() ? need.key() : Text(need.value(), ""));
      }
    }
    return names;
  }

  uint64_t ReplicasOf(const std::string& name, const std::vector<Document>& parts) const {
    uint64_t count = 1;
    for (const Document& part : parts) {
      for (const char* keys : {"deploy.replicas", "scale"})
        count = ParseNumber(Text(part, keys)).value_or(count);
    }
    for (const std::string& scale : command_.scales) {
      if (scale.starts_with(name + "="))
        count = ParseNumber(scale.substr(name.size() + 1)).value_or(count);
    }
    return std::min(count, kMaxReplicas);
  }

  Status AddContainersOf(const std::string& name, const std::vector<Document>& parts) {
    facts::Container container;
    // `environment` beats `env_file`, in whichever file each is.
    for (const Document& part : parts) ApplyVariableFiles(part, container);
    std::string restart;
    for (const Document& part : parts) {
      ApplyService(part, container);
      if (part.contains("restart")) restart = Text(part, "restart");
    }
    container.set_may_end(!IsMarkedAsServer(restart, container));
    if (!container.has_image()) {
      // The names that Compose gives to an image that it builds.
      container.set_image(Format("{}-{}", ProjectOfFiles(), name));
      container.set_other_image_name(Format("{}_{}", ProjectOfFiles(), name));
    }
    if (!IsWord(container.image(), "._-/:@"))
      return Invalid("the image of its service {} cannot be worked out", name);
    for (uint64_t number = 1; number <= ReplicasOf(name, parts); ++number) {
      facts::Container& replica = project_.containers.emplace_back(container);
      if (!replica.has_name()) replica.set_name(Format("{}-{}-{}", ProjectOfFiles(), name, number));
    }
    return OkStatus();
  }

  bool IsInActiveProfile(const std::vector<Document>& parts) const {
    const Strings active = command_.profiles.empty()
                               ? Split(ValueOf(variables_, "COMPOSE_PROFILES"), ",")
                               : command_.profiles;
    Strings profiles;
    for (const Document& part : parts) {
      if (part.contains("profiles")) profiles = TextsAt(part, "profiles");
    }
    return profiles.empty() || Contains(active, "*") ||
           Any(profiles, [&](auto& one) { return Contains(active, one); });
  }

  // `env_file` is one path, or a list of paths or of entries with a `path`.
  void ApplyVariableFiles(const Document& service, facts::Container& container) {
    for (const Document& entry : ValueAt(service, "env_file")) {
      const std::string file = PathFrom(folder_, Text(entry, entry.is_object() ? "path" : ""));
      AddOnce(project_.files, file);
      for (const Assignment& line : AssignmentsOfComposeFile(file))
        Set(*container.mutable_variables(), line.key, Interpolate(line.value, variables_), "");
    }
  }

  void ApplyVariables(const Document& list, facts::Container& container) const {
    for (const auto& entry : list.items()) {
      const std::string line = list.is_object() ? entry.key() : Text(entry.value(), "");
      const std::string name = line.substr(0, line.find('='));
      std::string value = name == line ? ValueOf(variables_, name) : line.substr(name.size() + 1);
      if (list.is_object() && entry.value().is_string()) value = Text(entry.value(), "");
      if (!value.empty()) Set(*container.mutable_variables(), name, value, "");
    }
  }

  void ApplyGpus(const Document& service, facts::Container& container) const {
    if (service.contains("gpus")) container.set_gpus("all");
    for (const Document& device : ValueAt(service, "devices"))
      AddDevice(Text(device, device.is_object() ? "source" : ""), container);
    for (const Document& device : ValueAt(service, "deploy.resources.reservations.devices")) {
      const std::string driver = Text(device, "driver");
      for (const std::string& id : driver == "cdi" ? TextsAt(device, "device_ids") : Strings())
        AddDevice(Interpolate(id, variables_), container);
      if (driver == "nvidia" ||
          (driver.empty() && Contains(TextsAt(device, "capabilities"), "gpu")))
        container.set_gpus("all");
    }
  }

  // A later file's single values replace an earlier one's, and its lists add to them.
  void ApplyService(const Document& service, facts::Container& container) const {
    if (service.contains("image")) container.set_image(Text(service, "image"));
    if (service.contains("container_name")) container.set_name(Text(service, "container_name"));
    if (service.contains("runtime")) container.set_runtime(Text(service, "runtime"));
    if (service.contains("entrypoint"))
      container.set_entrypoint(Join(TextsAt(service, "entrypoint"), " "));
    if (Text(service, "pull_policy") == "never") container.set_never_pulls(true);
    if (Text(service, "network_mode") == "host") container.set_shares_network(true);
    if (service.contains("command")) container.clear_arguments();
    for (const std::string& word : TextsAt(service, "command"))
      container.add_arguments(Interpolate(word, variables_));
    for (const Document& port : ValueAt(service, "ports")) {
      AddPublishedPort(port.is_object() ? Format("{}:{}:{}", Text(port, "host_ip"),
                                                 Text(port, "published"), Text(port, "target"))
                                        : Text(port, ""),
                       container);
    }
    for (const Document& volume : ValueAt(service, "volumes"))
      AddVolume(volume.is_object() ? Text(volume, "source") + ":" : Text(volume, ""), folder_,
                container);
    ApplyVariables(ValueAt(service, "environment"), container);
    ApplyGpus(service, container);
  }

  const ContainerCommand::Compose& command_;
  Settings variables_;
  std::string folder_;
  std::string name_;
  // Each service, with its entry in each file that has one.
  std::map<std::string, std::vector<Document>> services_;
  ComposeProject project_;
};

}  // namespace

StatusOr<ComposeProject> ReadComposeProject(const ContainerCommand::Compose& command,
                                            const Settings& variables, const std::string& folder) {
  return ComposeReader(command, variables).Read(folder);
}

}  // namespace gpuform::agent
