#include "common/folder.h"
#include "controller/playbook/ansible_files.h"
#include "controller/playbook/duration.h"
#include "controller/playbook/inventory.h"
#include "controller/playbook/limits.h"
#include "controller/playbook/spelling.h"

namespace gpuform::controller {
namespace {

using limits::Allowance;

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

  uint64_t BytesPerHost() const {
    return Allowance::Of(labels) + Allowance::Of(variables) + address.value_or("").size() +
           user.value_or("").size() + identity.value_or("").size();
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

Strings ReadCommand(const Yaml& command, const Host& host, const std::string& folder,
                    Allowance& allowance) {
  if (!command.present() || allowance.used_up()) return {};
  Variables variables = host.variables;
  variables["host"] = host.name;
  variables.emplace("address", host.Dialled());
  Strings words;
  for (const Yaml& word : command.With(variables).List()) {
    words.push_back(word.Text().value_or(""));
    if (!allowance.Spend(Allowance::kEntry + words.back().size(), command)) return {};
  }
  if (words.empty()) return words;
  if (StrContains(words[0], "/")) words[0] = Below(folder, words[0]);
  if (command.is_scalar() && StrContains(words[0], " ") && !Exists(words[0])) {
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
    top["version"].ExpectVersion(1, "inventories");
    const Settings defaults = ReadSettings(SettingKeys(top["defaults"]), folder_);
    std::vector<Grant> groups;
    for (const auto& [key, value] : top["groups"].Pairs()) {
      const std::string group = *key.Text();
      if (!IsWord(group, "._-")) key.Complain(Format("'{}' cannot be a group's name.", group));
      inventory_.groups.insert(group);
      const Fields fields = SettingKeys(value, {"hosts"});
      groups.push_back({ReadHosts(fields["hosts"]), ReadSettings(fields, folder_), group});
      Charge(groups.back(), key);
    }
    ReadHosts(top["hosts"]);
    if (!allowance_.Spend(inventory_.hosts.size() * defaults.BytesPerHost(), top["defaults"])) {
      return {};
    }
    for (size_t index = 0; index < inventory_.hosts.size(); ++index) Apply(defaults, index);
    // A host's own settings beat those of its groups, wherever they stand.
    for (const std::vector<Grant>* grants : {&groups, &own_}) {
      for (const Grant& grant : *grants) Apply(grant);
    }
    for (const auto& [index, commands] : drains_) {
      Host& host = inventory_.hosts[index];
      host.drain.before = ReadCommand(commands.first, host, folder_, allowance_);
      host.drain.after = ReadCommand(commands.second, host, folder_, allowance_);
    }
    return std::move(inventory_);
  }

 private:
  // Settings for some hosts. None is applied until all are known to fit.
  struct Grant {
    std::vector<size_t> hosts;
    Settings settings;
    // Empty for a host's own.
    std::string group;
  };

  void Charge(const Grant& grant, const Yaml& place) {
    allowance_.Spend(grant.hosts.size() * (grant.settings.BytesPerHost() + grant.group.size()),
                     place);
  }

  void Apply(const Grant& grant) {
    for (const size_t index : grant.hosts) {
      if (!grant.group.empty()) inventory_.hosts[index].groups.insert(grant.group);
      Apply(grant.settings, index);
    }
  }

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
        own_.push_back({Add(key), ReadSettings(SettingKeys(value), folder_)});
        Charge(own_.back(), key);
        indexes.insert(indexes.end(), own_.back().hosts.begin(), own_.back().hosts.end());
      }
    }
    return indexes;
  }

  std::vector<size_t> Add(const Yaml& pattern) {
    const auto text = pattern.Text();
    if (!text || full_ || allowance_.used_up()) return {};
    const auto names = ExpandRanges(std::string(Trim(*text)));
    if (!names.ok()) pattern.Complain(MessageOf(names.status()));
    if (!names.ok() || !allowance_.Spend(names->size() * Allowance::kMention, pattern)) return {};
    std::vector<size_t> indexes;
    for (const std::string& name : *names) {
      if (!IsHostName(name) || std::count(name.begin(), name.end(), ':') == 1) {
        const bool several = name.find_first_of(", ") != std::string::npos;
        pattern.Complain(
            Format("'{}' is not a host name. {}", *text,
                   several ? "Write several as a list: [a, b]." : "A port goes in `port`."));
        break;
      }
      const auto [known, added] = index_.emplace(name, inventory_.hosts.size());
      full_ = index_.size() > limits::kHosts;
      if (full_) {
        pattern.Complain(Format("this makes more than {} hosts.", limits::kHosts));
        break;
      }
      if (added) inventory_.hosts.push_back({.name = name});
      indexes.push_back(known->second);
    }
    return indexes;
  }

  std::string folder_;
  Inventory inventory_;
  Allowance allowance_;
  bool full_ = false;
  std::map<std::string, size_t> index_;
  std::vector<Grant> own_;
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

}  // namespace gpuform::controller
