#include "common/folder.h"
#include "controller/playbook/ansible_files.h"
#include "controller/playbook/duration.h"
#include "controller/playbook/inventory.h"

namespace gpuform {
namespace {

// What `defaults`, a group or a host may say about its hosts.
struct Settings {
  void ApplyTo(Host& host) const {
    if (address) host.address = *address;
    if (port) host.port = static_cast<int>(*port);
    for (const auto& [name, value] : labels) host.labels[name] = value;
    for (const auto& [name, value] : variables) host.variables[name] = value;
    if (transport) host.over_ssh = *transport == "ssh";
    if (user) host.ssh.user = *user;
    if (ssh_port) host.ssh.port = static_cast<int>(*ssh_port);
    if (identity) host.ssh.identity = *identity;
    if (drain_seconds != 0) host.drain.timeout_seconds = drain_seconds;
  }

  std::optional<std::string> address;
  std::optional<uint64_t> port;
  Variables labels;
  Variables variables;
  std::optional<std::string> transport;
  std::optional<std::string> user;
  std::optional<uint64_t> ssh_port;
  std::optional<std::string> identity;
  uint32_t drain_seconds = 0;
  // Read last, when the host has all its variables.
  Yaml before;
  Yaml after;
};

Fields SettingKeys(const Yaml& map, Strings more = {}) {
  more.insert(more.end(), {"address", "port", "labels", "vars", "transport", "user", "ssh_port",
                           "identity", "drain"});
  return map.Keys(more);
}

std::optional<std::string> ReadLine(const Yaml& value) {
  auto text = value.Text();
  if (text && Any(*text, [](unsigned char c) { return c < ' '; })) {
    value.Complain("expected one line with no control characters.");
  }
  return text;
}

std::string Below(const std::string& folder, const std::string& path) {
  return path.starts_with('/') ? path : folder + "/" + path.substr(path.starts_with("./") ? 2 : 0);
}

Strings ReadCommand(const Yaml& command, const Host& host, const std::string& folder) {
  if (!command.present()) return {};
  Variables variables = host.variables;
  variables["host"] = host.name;
  variables.emplace("address", host.address.empty() ? host.name : host.address);
  Strings words;
  for (const Yaml& word : command.With(variables).List()) words.push_back(word.Text().value_or(""));
  if (words.empty()) return words;
  if (Mentions(words[0], "/")) words[0] = Below(folder, words[0]);
  if (command.is_scalar() && Mentions(words[0], " ") && !Exists(words[0])) {
    command.Complain(
        "no shell runs this, so write the program and each argument as items of a list: "
        "[slurm-drain, \"${host}\"].");
  }
  return words;
}

Settings ReadSettings(const Fields& fields, const std::string& folder) {
  const Fields drain = fields["drain"].Keys({"before", "after", "timeout"});
  Settings settings = {.address = fields["address"].Text(),
                       .port = fields["port"].Number(1, 65535),
                       .labels = fields["labels"].TextMap(),
                       .variables = fields["vars"].TextMap(),
                       .transport = fields["transport"].Choice({"agent", "ssh"}),
                       .user = ReadLine(fields["user"]),
                       .ssh_port = fields["ssh_port"].Number(1, 65535),
                       .identity = ReadLine(fields["identity"]),
                       .drain_seconds = ReadSeconds(drain["timeout"], 0),
                       .before = drain["before"],
                       .after = drain["after"]};
  if (auto& identity = settings.identity;
      identity && !identity->empty() && !identity->starts_with('~')) {
    identity = Below(folder, *identity);
  }
  if (const auto& address = settings.address;
      address &&
      (!IsHostName(*address) || std::count(address->begin(), address->end(), ':') == 1)) {
    fields["address"].Complain(
        Format("'{}' is not a host name or an IP address. A port goes in `port`.", *address));
  }
  return settings;
}

class Reader {
 public:
  // Relative paths start at `folder`.
  explicit Reader(std::string folder) : folder_(std::move(folder)) {}

  Inventory Read(const Yaml& file) {
    const Fields top = file.Keys({"version", "defaults", "groups", "hosts"});
    top["version"].Number(1, 1);
    defaults_ = ReadSettings(SettingKeys(top["defaults"]), folder_);
    for (const auto& [key, value] : top["groups"].Pairs()) {
      const std::string group = *key.Text();
      if (!IsWord(group, "._-")) key.Complain(Format("'{}' cannot be a group's name.", group));
      inventory_.groups.insert(group);
      const Fields fields = SettingKeys(value, {"hosts"});
      const Settings settings = ReadSettings(fields, folder_);
      for (const size_t index : ReadHosts(fields["hosts"])) {
        inventory_.hosts[index].groups.insert(group);
        Apply(settings, index);
      }
    }
    ReadHosts(top["hosts"]);
    // A host's own settings beat those of its groups, wherever they stand.
    for (const auto& [index, settings] : own_) Apply(settings, index);
    for (const auto& [index, commands] : drains_) {
      Host& host = inventory_.hosts[index];
      host.drain.before = ReadCommand(commands.first, host, folder_);
      host.drain.after = ReadCommand(commands.second, host, folder_);
    }
    return std::move(inventory_);
  }

 private:
  void Apply(const Settings& settings, size_t index) {
    settings.ApplyTo(inventory_.hosts[index]);
    if (settings.before.present()) drains_[index].first = settings.before;
    if (settings.after.present()) drains_[index].second = settings.after;
  }

  // Takes a list of names, or a map of names to settings.
  std::vector<size_t> ReadHosts(const Yaml& hosts) {
    std::vector<size_t> indexes;
    for (const Yaml& item : hosts.List()) {
      if (!item.is_map()) {
        for (const size_t index : Add(item)) indexes.push_back(index);
        continue;
      }
      for (const auto& [key, value] : item.Pairs()) {
        const Settings settings = ReadSettings(SettingKeys(value), folder_);
        for (const size_t index : Add(key)) {
          indexes.push_back(index);
          own_.emplace_back(index, settings);
        }
      }
    }
    return indexes;
  }

  std::vector<size_t> Add(const Yaml& pattern) {
    const auto text = pattern.Text();
    if (!text) return {};
    const auto names = ExpandRanges(std::string(Trim(*text)));
    if (!names.ok()) pattern.Complain(MessageOf(names.status()));
    std::vector<size_t> indexes;
    for (const std::string& name : names.value_or(Strings())) {
      if (!IsHostName(name) || std::count(name.begin(), name.end(), ':') == 1) {
        pattern.Complain(Format("'{}' is not a host name. A port goes in `port`.", *text));
        break;
      }
      const auto [known, added] = index_.emplace(name, inventory_.hosts.size());
      if (added) {
        inventory_.hosts.push_back({.name = name});
        Apply(defaults_, known->second);
      }
      indexes.push_back(known->second);
    }
    return indexes;
  }

  std::string folder_;
  Inventory inventory_;
  Settings defaults_;
  std::map<std::string, size_t> index_;
  std::vector<std::pair<size_t, Settings>> own_;
  std::map<size_t, std::pair<Yaml, Yaml>> drains_;
};

}  // namespace

StatusOr<Inventory> Inventory::Load(const std::string& path) {
  if (!Exists(path)) {
    return Invalid("there is no inventory at {}", path)
        .Fix("Name one with -i, make one with `gpuform init`, or use --local for this machine.");
  }
  if (IsAnsibleInventory(path)) return LoadAnsibleInventory(path);
  Problems problems(path);
  ASSIGN_OR_RETURN(const Yaml file, Yaml::Load(problems));
  Inventory inventory = Reader(RealPath(Parent(path)).value_or(Parent(path))).Read(file);
  RETURN_IF_ERROR(problems.ToStatus());
  return inventory;
}

}  // namespace gpuform
