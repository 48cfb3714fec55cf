#include "common/folder.h"
#include "controller/playbook/ansible_files.h"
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
  }

  std::optional<std::string> address;
  std::optional<uint64_t> port;
  Variables labels;
  Variables variables;
};

Fields SettingKeys(const Yaml& map, Strings more = {}) {
  more.insert(more.end(),
              {"address", "port", "labels", "vars", "transport", "user", "ssh_port", "identity"});
  return map.Keys(more, {"drain"});
}

Settings ReadSettings(const Fields& fields) {
  if (fields["transport"].Choice({"agent", "ssh"}) == "ssh") {
    fields["transport"].Complain(
        "this version of gpuform reaches hosts only by `transport: agent`.");
  }
  // They describe a login, which the agent's transport does not use.
  fields["user"].Text();
  fields["identity"].Text();
  fields["ssh_port"].Number(1, 65535);
  Settings settings = {fields["address"].Text(), fields["port"].Number(1, 65535),
                       fields["labels"].TextMap(), fields["vars"].TextMap()};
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
  Inventory Read(const Yaml& file) {
    const Fields top = file.Keys({"version", "defaults", "groups", "hosts"});
    top["version"].Number(1, 1);
    defaults_ = ReadSettings(SettingKeys(top["defaults"]));
    for (const auto& [key, value] : top["groups"].Pairs()) {
      const std::string group = *key.Text();
      if (!IsWord(group, "._-")) key.Complain(Format("'{}' cannot be a group's name.", group));
      inventory_.groups.insert(group);
      const Fields fields = SettingKeys(value, {"hosts"});
      const Settings settings = ReadSettings(fields);
      for (const size_t index : ReadHosts(fields["hosts"])) {
        inventory_.hosts[index].groups.insert(group);
        settings.ApplyTo(inventory_.hosts[index]);
      }
    }
    ReadHosts(top["hosts"]);
    // A host's own settings beat those of its groups, wherever they stand.
    for (const auto& [index, settings] : own_) settings.ApplyTo(inventory_.hosts[index]);
    return std::move(inventory_);
  }

 private:
  // Takes a list of names, or a map of names to settings.
  std::vector<size_t> ReadHosts(const Yaml& hosts) {
    std::vector<size_t> indexes;
    for (const Yaml& item : hosts.List()) {
      if (!item.is_map()) {
        for (const size_t index : Add(item)) indexes.push_back(index);
        continue;
      }
      for (const auto& [key, value] : item.Pairs()) {
        const Settings settings = ReadSettings(SettingKeys(value));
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
      if (added) defaults_.ApplyTo(inventory_.hosts.emplace_back(Host{.name = name}));
      indexes.push_back(known->second);
    }
    return indexes;
  }

  Inventory inventory_;
  Settings defaults_;
  std::map<std::string, size_t> index_;
  std::vector<std::pair<size_t, Settings>> own_;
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
  Inventory inventory = Reader().Read(file);
  RETURN_IF_ERROR(problems.ToStatus());
  return inventory;
}

}  // namespace gpuform
