#include "agent/inspect/container_command.h"

#include <filesystem>

#include "agent/inspect/cdi_specs.h"
#include "agent/inspect/shell_script.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using facts::Container;

// The options of one verb, as shell patterns that spaces separate. Both kinds are listed, since an
// option that is taken for the wrong kind would make another word the image.
struct OptionTable {
  std::string_view switches;
  std::string_view with_values;
};

constexpr OptionTable kEngineOptions = {
    "-D --debug -r --remote --syslog --transient-store --noout --tls --tlsverify",
    "-H --host -c --context --config --connection --url -l --log-level --root --runroot --runtime "
    "--runtime-flag --storage-* --cgroup-manager --conmon --events-backend --hooks-dir --tmpdir "
    "--module --network-* --cdi-spec-dir --volumepath --tlscacert --tlscert --tlskey"};
constexpr OptionTable kRunOptions = {
    "-[diPqt] --detach --interactive --tty --publish-all --quiet --rm --rmi --replace --init "
    "--privileged --read-only --read-only-tmpfs --no-* --oom-kill-disable --sig-proxy --env-host "
    "--http-proxy --passwd --rootfs --tls-verify --unsetenv-all --use-api-socket "
    "--disable-content-trust",
    "-[acehlmpuvw] --add-host --annotation --arch --attach --authfile --blkio-* --cap-* --cgroup* "
    "--cidfile --conmon-pidfile --cpu* --detach-keys --device* --dns* --domainname --entrypoint "
    "--env --env-* --expose --[gu]idmap --gpus --group-* --health-* --host* --image-volume "
    "--init-path --ip --ip6 --ipc --kernel-memory --label* --link* --log-* --mac-address --memory* "
    "--mount --name --net* --oom-score-adj --os --passwd-entry --pid* --platform --pod* --publish "
    "--pull --requires --restart --retry* --runtime --sdnotify --seccomp-policy --secret "
    "--security-opt --shm-size* --stop-* --storage-opt --sub[gu]idname --sysctl --systemd "
    "--timeout --tmpfs --tz --ulimit --umask --unsetenv --user --userns --uts --variant --volume* "
    "--workdir"};
constexpr OptionTable kStartOptions = {"-[ai] --attach --interactive --sig-proxy", "--detach-keys"};
constexpr OptionTable kComposeOptions = {
    "--compatibility --verbose --no-ansi --all-resources",
    "-[fp] --file --project-name --project-directory --env-file --profile --ansi --progress "
    "--parallel --log-level --in-pod"};
constexpr OptionTable kUpOptions = {
    "-[dVwy] --detach --wait --build --no-build --no-color --no-deps --no-log-prefix --no-recreate "
    "--abort-on-* --always-recreate-deps --attach-dependencies --force-recreate --quiet-* --menu "
    "--remove-orphans --renew-anon-volumes --timestamps --watch --yes",
    "-t --timeout --wait-timeout --pull --scale --attach --no-attach --exit-code-from"};

struct Option {
  // Whether it is one of `names`, which spaces separate.
  bool Is(std::string_view names) const { return Contains(Split(names, " "), name); }
  bool IsOn(std::string_view names) const { return Is(names) && value != "false"; }

  std::string name;
  std::string value;
};

// Takes the words of a command line from the left.
class OptionReader {
 public:
  explicit OptionReader(const Strings& words) : words_(words) {}

  // The options up to the next word that is none.
  StatusOr<std::vector<Option>> TakeOptions(const OptionTable& table) {
    std::vector<Option> options;
    while (next_ < words_.size() && words_[next_].starts_with('-')) {
      const std::string word = TakeWord();
      if (word == "--") break;
      RETURN_IF_ERROR(word.starts_with("--") ? TakeLong(word, table, options)
                                             : TakeShort(word, table, options));
    }
    return options;
  }

  // Empty at the end.
  std::string TakeWord() { return next_ < words_.size() ? words_[next_++] : ""; }
  Strings TakeRest() {
    const auto first = static_cast<ptrdiff_t>(std::exchange(next_, words_.size()));
    return {words_.begin() + first, words_.end()};
  }

 private:
  static bool IsListed(std::string_view patterns, const std::string& name) {
    return Any(Split(patterns, " "), [&](auto& pattern) { return GlobMatches(pattern, name); });
  }

  Status TakeLong(const std::string& word, const OptionTable& table, std::vector<Option>& options) {
    if (const size_t equals = word.find('='); equals != std::string::npos) {
      options.push_back({word.substr(0, equals), word.substr(equals + 1)});
    } else if (IsListed(table.switches, word)) {
      options.push_back({word, ""});
    } else if (IsListed(table.with_values, word)) {
      options.push_back({word, TakeWord()});
    } else {
      return Invalid("gpuform does not know whether {} takes a value", word);
    }
    return OkStatus();
  }

  // As in -dit, -p80:80 and -e=NAME.
  Status TakeShort(const std::string& word, const OptionTable& table,
                   std::vector<Option>& options) {
    for (size_t at = 1; at < word.size(); ++at) {
      const std::string name = {'-', word[at]};
      const std::string rest = word.substr(at + 1);
      if (rest.starts_with('=')) {
        options.push_back({name, rest.substr(1)});
        break;
      }
      if (IsListed(table.with_values, name)) {
        options.push_back({name, rest.empty() ? TakeWord() : rest});
        break;
      }
      if (!IsListed(table.switches, name))
        return Invalid("gpuform does not know whether {} takes a value", name);
      options.push_back({name, ""});
    }
    return OkStatus();
  }

  const Strings& words_;
  size_t next_ = 1;
};

// Reads one command line. Run may be called once.
class CommandParser {
 public:
  CommandParser(const Strings& words, const Settings& variables, const std::string& folder)
      : program_(BaseName(words[0])), reader_(words), variables_(variables), folder_(folder) {
    if (program_.starts_with("docker")) command_.engine = Container::DOCKER;
  }

  StatusOr<ContainerCommand> Run() && {
    std::string verb = "compose";
    if (program_.ends_with("-compose")) {
      RETURN_IF_ERROR(ChooseEngine({}));
    } else {
      ASSIGN_OR_RETURN(const std::vector<Option> options, reader_.TakeOptions(kEngineOptions));
      RETURN_IF_ERROR(ChooseEngine(options));
      verb = reader_.TakeWord();
      if (verb == "container") verb = reader_.TakeWord();
    }
    if (verb == "run") {
      RETURN_IF_ERROR(ReadRun());
    } else if (verb == "start") {
      RETURN_IF_ERROR(ReadStart());
    } else if (verb == "compose") {
      RETURN_IF_ERROR(ReadCompose());
    } else {
      return Invalid("gpuform follows only `run`, `start` and `compose up`");
    }
    return std::move(command_);
  }

 private:
  Status ChooseEngine(const std::vector<Option>& options) {
    const bool is_docker = command_.engine == Container::DOCKER;
    std::string host = ValueOf(variables_, is_docker ? "DOCKER_HOST" : "CONTAINER_HOST");
    std::string context =
        ValueOf(variables_, is_docker ? "DOCKER_CONTEXT" : "CONTAINER_CONNECTION");
    for (const Option& option : options) {
      if (option.Is("-H --host --url")) host = option.value;
      if (option.Is("-c --context --connection")) context = option.value;
      if (option.IsOn("-r --remote")) context = "remote";
      if (option.Is("--root")) command_.store = PathFrom(folder_, option.value);
      if (option.Is("--cdi-spec-dir")) command_.cdi_folders.push_back(option.value);
    }
    const bool is_local = host.empty() || (is_docker && host.starts_with("unix://"));
    if (!is_local || (!context.empty() && context != "default"))
      return Invalid("its engine is not the host's own");
    if (!host.empty()) command_.socket = host.substr(std::string_view("unix://").size());
    return OkStatus();
  }

  // A bare NAME passes on the caller's value.
  void AddVariable(const std::string& entry, Container& container) const {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) {
      Set(*container.mutable_variables(), entry.substr(0, equals), entry.substr(equals + 1), "");
    } else if (const facts::Setting* own = FindSetting(variables_, entry)) {
      Set(*container.mutable_variables(), entry, own->value(), "");
    }
  }

  void ApplyRunOption(const Option& option, Container& container) {
    const std::string& value = option.value;
    if (option.Is("--name")) container.set_name(value);
    if (option.Is("--gpus")) container.set_gpus(value);
    if (option.Is("--runtime")) container.set_runtime(value);
    if (option.Is("--entrypoint")) container.set_entrypoint(value);
    if (option.Is("--pull")) container.set_never_pulls(value == "never");
    if (option.Is("--net --network")) container.set_shares_network(value == "host");
    if (option.IsOn("-d --detach")) command_.detaches = true;
    if (option.IsOn("--rm --rmi")) command_.removes = true;
    if (option.IsOn("--replace")) command_.replaces = true;
    if (option.Is("--device")) AddDevice(value, container);
    if (option.Is("-p --publish")) AddPublishedPort(value, container);
    // Docker makes the folder that a -v names.
    if (option.Is("-v --volume")) AddMount(value, command_.engine == Container::PODMAN, container);
    if (option.Is("-e --env")) AddVariable(value, container);
    const Strings parts = option.Is("--mount") ? Split(value, ",") : Strings();
    for (const std::string& part : parts) {
      if (part.starts_with("source=") || part.starts_with("src="))
        AddMount(part.substr(part.find('=') + 1) + ":", Contains(parts, "type=bind"), container);
    }
  }

  void AddMount(const std::string& value, bool must_exist, Container& container) {
    const int before = container.volumes_size();
    AddVolume(value, folder_, container);
    if (must_exist && container.volumes_size() > before)
      command_.needed_paths.push_back(container.volumes(before));
  }

  void AddVariablesFile(const std::string& path, Container& container) {
    command_.needed_paths.push_back(path);
    for (const std::string& line : Split(ReadFile(path, kMaxScriptBytes).value_or(""), "\r\n")) {
      if (!Trim(line).starts_with('#')) AddVariable(std::string(Trim(line)), container);
    }
  }

  Status ReadRun() {
    ASSIGN_OR_RETURN(const std::vector<Option> options, reader_.TakeOptions(kRunOptions));
    Container& container = command_.containers.emplace_back();
    // -e beats a file, in whichever order they are given.
    for (const Option& option : options) {
      if (option.Is("--env-file")) AddVariablesFile(PathFrom(folder_, option.value), container);
    }
    for (const Option& option : options) {
      if (option.IsOn("--rootfs")) return Invalid("it runs a folder, and no image");
      ApplyRunOption(option, container);
    }
    container.set_image(reader_.TakeWord());
    if (!IsWord(container.image(), "._-/:@"))
      return Invalid("the name of its image is computed, or missing");
    // A name that a script computes is as good as none.
    if (!IsWord(container.name(), "._-")) container.clear_name();
    for (const std::string& word : reader_.TakeRest()) container.add_arguments(word);
    return OkStatus();
  }

  Status ReadStart() {
    command_.action = ContainerCommand::Action::kStart;
    command_.detaches = true;
    // Docker takes options after the names too.
    for (;;) {
      ASSIGN_OR_RETURN(const std::vector<Option> options, reader_.TakeOptions(kStartOptions));
      if (Any(options, [](auto& one) { return one.IsOn("-a --attach"); }))
        command_.detaches = false;
      const std::string name = reader_.TakeWord();
      if (name.empty()) break;
      if (!IsWord(name, "._-")) return Invalid("the name of its container is computed");
      Container& container = command_.containers.emplace_back();
      container.set_name(name);
      container.set_must_exist(true);
    }
    if (command_.containers.empty()) return Invalid("it names no container");
    return OkStatus();
  }

  Status ReadCompose() {
    command_.action = ContainerCommand::Action::kCompose;
    ContainerCommand::Compose& compose = command_.compose;
    ASSIGN_OR_RETURN(const std::vector<Option> options, reader_.TakeOptions(kComposeOptions));
    for (const Option& option : options) {
      const std::string path = PathFrom(folder_, option.value);
      if (option.Is("-f --file")) compose.files.push_back(path);
      if (option.Is("--env-file")) compose.variable_files.push_back(path);
      if (option.Is("--project-directory")) compose.folder = path;
      if (option.Is("-p --project-name")) compose.project = option.value;
      if (option.Is("--profile")) compose.profiles.push_back(option.value);
    }
    if (reader_.TakeWord() != "up") return Invalid("of compose's verbs, gpuform follows only `up`");
    return ReadUp(compose);
  }

  Status ReadUp(ContainerCommand::Compose& compose) {
    for (;;) {
      ASSIGN_OR_RETURN(const std::vector<Option> more, reader_.TakeOptions(kUpOptions));
      for (const Option& option : more) {
        if (option.IsOn("-d --detach --wait")) command_.detaches = true;
        if (option.IsOn("--no-deps")) compose.starts_dependencies = false;
        if (option.Is("--scale")) compose.scales.push_back(option.value);
      }
      const std::string service = reader_.TakeWord();
      if (service.empty()) return OkStatus();
      compose.services.push_back(service);
    }
  }

  const std::string program_;
  OptionReader reader_;
  const Settings& variables_;
  const std::string& folder_;
  ContainerCommand command_;
};

}  // namespace

bool IsDockerOrPodman(const std::string& name) {
  return Contains(Split("docker podman docker-compose podman-compose", " "), name);
}

bool MayStartContainers(const Strings& words) {
  return !words.empty() && IsDockerOrPodman(BaseName(words[0])) &&
         Any(words, [](auto& word) { return word == "run" || word == "start" || word == "up"; });
}

StatusOr<ContainerCommand> ParseContainerCommand(const Strings& words, const Settings& variables,
                                                 const std::string& folder) {
  if (words.empty()) return Invalid("it has no command");
  return CommandParser(words, variables, folder).Run();
}

void AddPublishedPort(const std::string& value, Container& container) {
  // [ADDRESS:]OUTSIDE:INSIDE[/tcp]. With no outside port the engine picks one, and it is left out.
  const size_t last = value.rfind(':');
  if (last == std::string::npos || last == 0) return;
  const size_t first = value.rfind(':', last - 1);
  const std::string address = first == std::string::npos ? "" : value.substr(0, first);
  const std::string port = value.substr(last + 1);
  const auto inside = ParseNumber(port.ends_with("/tcp") ? port.substr(0, port.size() - 4) : port);
  const auto outside = ParseNumber(value.substr(first + 1, last - first - 1));
  const bool is_on_loopback = address.empty() || address == "0.0.0.0" || address == "127.0.0.1";
  if (!inside || !outside || *outside == 0 || *outside > UINT16_MAX || !is_on_loopback) return;
  Container::PublishedPort& published = *container.add_published_ports();
  published.set_inside(static_cast<uint32_t>(*inside));
  published.set_outside(static_cast<uint32_t>(*outside));
}

void AddVolume(const std::string& value, const std::string& folder, Container& container) {
  // Any other value is a volume that the engine keeps.
  if (StrContains(value, ":") && (value.starts_with('/') || value.starts_with('.')))
    container.add_volumes(PathFrom(folder, value.substr(0, value.find(':'))));
}

void AddDevice(const std::string& value, Container& container) {
  if (IsNvidiaCdiDevice(value) && !StrContains(value, kUnknownText))
    container.add_cdi_devices()->set_name(value);
  if (IsNvidiaCdiDevice(value) || value.starts_with("/dev/nvidia")) container.set_gets_gpus(true);
}

std::string PathFrom(const std::string& folder, const std::string& path) {
  const std::string whole = (std::filesystem::path(folder) / path).lexically_normal();
  return whole.size() > 1 && whole.ends_with('/') ? whole.substr(0, whole.size() - 1) : whole;
}

}  // namespace gpuform::agent
