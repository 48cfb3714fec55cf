// Inventory::Load, and the reader of gpuform's own inventory format.
#include "common/folder.h"
#include "controller/playbook/ansible_files.h"
#include "controller/playbook/duration.h"
#include "controller/playbook/inventory.h"
#include "controller/playbook/limits.h"
#include "controller/playbook/store_location.h"

namespace gpuform::controller {
namespace {

using limits::MemoryBudget;

// What `defaults`, a group or a host may say about its hosts.
struct HostSettings {
  void ApplyTo(Host& host) const {
    if (address) host.address = *address;
    if (port) host.port = static_cast<int>(*port);
    for (const auto& [name, value] : labels) host.labels[name] = value;
    for (const auto& [name, value] : variables) host.variables[name] = value;
    if (transport) host.over_ssh = *transport == "ssh";
    if (user) host.ssh.user = *user;
    if (ssh_port) host.ssh.port = static_cast<int>(*ssh_port);
    if (identity) host.ssh.identity = *identity;
    if (artifacts) host.artifacts = *artifacts;
    if (drain_seconds != 0) host.drain.timeout_seconds = drain_seconds;
  }

  uint64_t BytesPerHost() const {
    return MemoryBudget::CostOf(labels) + MemoryBudget::CostOf(variables) +
           address.value_or("").size() + user.value_or("").size() + identity.value_or("").size() +
           artifacts.value_or("").size();
  }

  std::optional<std::string> address;
  std::optional<uint64_t> port;
  Variables labels;
  Variables variables;
  std::optional<std::string> transport;
  std::optional<std::string> user;
  std::optional<uint64_t> ssh_port;
  std::optional<std::string> identity;
  std::optional<std::string> artifacts;
  uint32_t drain_seconds = 0;
  // The drain commands. They are read last, once the host has all its variables.
  Yaml before;
  Yaml after;
};

// Checks that `map` has only the keys of HostSettings and those in `more`.
Fields SettingKeys(const Yaml& map, Strings more = {}) {
  more.insert(more.end(), {"address", "port", "labels", "vars", "transport", "user", "ssh_port",
                           "identity", "drain", "artifacts"});
  return map.Keys(more);
}

std::optional<std::string> ReadSingleLine(const Yaml& value) {
  auto text = value.Text();
  if (text && Any(*text, [](unsigned char c) { return c < ' '; })) {
    value.AddError("expected one line with no control characters.");
  }
  return text;
}

std::optional<std::string> ReadStore(const Yaml& value) {
  const auto text = value.Text();
  if (!text) return std::nullopt;
  const auto store = ReadStoreSetting(*text);
  if (!store.ok()) value.AddError(MessageOf(store.status()));
  return store.value_or("");
}

std::string ResolveRelative(const std::string& folder, const std::string& path) {
  return path.starts_with('/') ? path : folder + "/" + path.substr(path.starts_with("./") ? 2 : 0);
}

// Returns a drain command's words for one host. A program's relative path starts at `folder`.
Strings ReadCommand(const Yaml& command, const Host& host, const std::string& folder,
                    MemoryBudget& budget) {
  if (!command.present() || budget.used_up()) return {};
  Variables variables = host.variables;
  variables["host"] = host.name;
  variables.emplace("address", host.ConnectAddress());
  Strings words;
  for (const Yaml& word : command.With(variables).List()) {
    words.push_back(word.Text().value_or(""));
    if (!budget.Spend(MemoryBudget::kBytesPerEntry + words.back().size(), command)) return {};
  }
  if (words.empty()) return words;
  if (StrContains(words[0], "/")) words[0] = ResolveRelative(folder, words[0]);
  if (command.is_scalar() && StrContains(words[0], " ") && !Exists(words[0])) {
    command.AddError(
        "no shell runs this, so write the program and each argument as items of a list: "
        "[slurm-drain, \"${host}\"].");
  }
  return words;
}

HostSettings ReadSettings(const Fields& fields, const std::string& folder) {
  const Fields drain = fields["drain"].Keys({"before", "after", "timeout"});
  HostSettings settings = {.address = fields["address"].Text(),
                           .port = fields["port"].Number(1, 65535),
                           .labels = fields["labels"].TextMap(),
                           .variables = fields["vars"].TextMap(),
                           .transport = fields["transport"].Choice({"agent", "ssh"}),
                           .user = ReadSingleLine(fields["user"]),
                           .ssh_port = fields["ssh_port"].Number(1, 65535),
                           .identity = ReadSingleLine(fields["identity"]),
                           .artifacts = ReadStore(fields["artifacts"]),
                           .drain_seconds = ReadSeconds(drain["timeout"], 0),
                           .before = drain["before"],
                           .after = drain["after"]};
  if (auto& identity = settings.identity;
      identity && !identity->empty() && !identity->starts_with('~')) {
    identity = ResolveRelative(folder, *identity);
  }
  if (const auto& address = settings.address; address && !IsHostWithoutPort(*address)) {
    fields["address"].AddError(
        Format("'{}' is not a host name or an IP address. A port goes in `port`.", *address));
  }
  return settings;
}

// Gives each host the settings of `defaults`, then those of its groups, then its own.
class InventoryReader {
 public:
  // Relative paths start at `folder`.
  explicit InventoryReader(std::string folder) : folder_(std::move(folder)) {}

  Inventory Read(const Yaml& file) {
    const Fields top = file.Keys({"version", "defaults", "groups", "hosts"});
    top["version"].ExpectVersion(1, "inventories");
    const HostSettings defaults = ReadSettings(SettingKeys(top["defaults"]), folder_);
    std::vector<ScopedSettings> groups;
    for (const auto& [key, value] : top["groups"].Pairs()) {
      const std::string group = key.Text().value_or("");
      if (!IsWord(group, "._-")) key.AddError(Format("'{}' cannot be a group's name.", group));
      inventory_.groups.insert(group);
      const Fields fields = SettingKeys(value, {"hosts"});
      groups.push_back({ReadHosts(fields["hosts"]), ReadSettings(fields, folder_), group});
      Charge(groups.back(), key);
    }
    ReadHosts(top["hosts"]);
    if (!budget_.Spend(inventory_.hosts.size() * defaults.BytesPerHost(), top["defaults"])) {
      return {};
    }
    for (size_t index = 0; index < inventory_.hosts.size(); ++index) Apply(defaults, index);
    // A host's own settings beat those of its groups, wherever they stand.
    for (const std::vector<ScopedSettings>* level : {&groups, &per_host_}) {
      for (const ScopedSettings& scoped : *level) Apply(scoped);
    }
    for (const auto& [index, commands] : drains_) {
      Host& host = inventory_.hosts[index];
      host.drain.before = ReadCommand(commands.first, host, folder_, budget_);
      host.drain.after = ReadCommand(commands.second, host, folder_, budget_);
    }
    return std::move(inventory_);
  }

 private:
  // Settings, and the hosts that they are for. None is applied until all fit the memory budget.
  struct ScopedSettings {
    std::vector<size_t> hosts;
    HostSettings settings;
    // Empty for settings that are written under a host.
    std::string group;
  };

  void Charge(const ScopedSettings& scoped, const Yaml& place) {
    budget_.Spend(scoped.hosts.size() * (scoped.settings.BytesPerHost() + scoped.group.size()),
                  place);
  }

  void Apply(const ScopedSettings& scoped) {
    for (const size_t index : scoped.hosts) {
      if (!scoped.group.empty()) inventory_.hosts[index].groups.insert(scoped.group);
      Apply(scoped.settings, index);
    }
  }

  void Apply(const HostSettings& settings, size_t index) {
    settings.ApplyTo(inventory_.hosts[index]);
    if (settings.before.present()) drains_[index].first = settings.before;
    if (settings.after.present()) drains_[index].second = settings.after;
  }

  // Takes a list of names, or a map of names to settings.
  std::vector<size_t> ReadHosts(const Yaml& hosts) {
    std::vector<size_t> indexes;
    for (const Yaml& item : hosts.List()) {
      if (!item.is_map()) {
        for (const size_t index : AddHosts(item)) indexes.push_back(index);
        continue;
      }
      for (const auto& [key, value] : item.Pairs()) {
        per_host_.push_back({AddHosts(key), ReadSettings(SettingKeys(value), folder_)});
        Charge(per_host_.back(), key);
        indexes.insert(indexes.end(), per_host_.back().hosts.begin(), per_host_.back().hosts.end());
      }
    }
    return indexes;
  }

  // Adds the hosts of a name or a range that are new, and returns the indexes of all of them.
  std::vector<size_t> AddHosts(const Yaml& pattern) {
    const auto text = pattern.Text();
    if (!text || too_many_hosts_ || budget_.used_up()) return {};
    const auto names = ExpandRanges(std::string(Trim(*text)));
    if (!names.ok()) pattern.AddError(MessageOf(names.status()));
    if (!names.ok() || !budget_.Spend(names->size() * MemoryBudget::kBytesPerHostName, pattern))
      return {};
    std::vector<size_t> indexes;
    for (const std::string& name : *names) {
      if (!IsHostWithoutPort(name)) {
        const bool several = name.find_first_of(", ") != std::string::npos;
        pattern.AddError(
            Format("'{}' is not a host name. {}", *text,
                   several ? "Write several as a list: [a, b]." : "A port goes in `port`."));
        break;
      }
      const auto [known, added] = index_by_name_.emplace(name, inventory_.hosts.size());
      too_many_hosts_ = index_by_name_.size() > limits::kHosts;
      if (too_many_hosts_) {
        pattern.AddError(Format("this makes more than {} hosts.", limits::kHosts));
        break;
      }
      if (added) inventory_.hosts.push_back({.name = name});
      indexes.push_back(known->second);
    }
    return indexes;
  }

  std::string folder_;
  Inventory inventory_;
  MemoryBudget budget_;
  bool too_many_hosts_ = false;
  std::map<std::string, size_t> index_by_name_;
  std::vector<ScopedSettings> per_host_;
  // The `before` and `after` commands that apply, by the host's index.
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
  Inventory inventory = InventoryReader(RealPath(Parent(path)).value_or(Parent(path))).Read(file);
  RETURN_IF_ERROR(problems.ToStatus());
  return inventory;
}

}  // namespace gpuform::controller
