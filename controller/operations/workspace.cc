#include "controller/operations/workspace.h"

#include <pwd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/folder.h"

namespace gpuform::controller {
namespace {

std::string XdgFolder(const char* variable, const char* below_home) {
  if (const std::string base = Environment(variable); base.starts_with('/'))
    return base + "/gpuform";
  std::string home = Environment("HOME");
  if (const passwd* user = home.empty() ? getpwuid(geteuid()) : nullptr) home = user->pw_dir;
  return Format("{}/{}/gpuform", home, below_home);
}

// An inventory from a list of names, as in Ansible's `-i gpu07,gpu08`. Its hosts use SSH.
StatusOr<Inventory> InventoryOfNames(const std::string& list) {
  Inventory inventory;
  std::set<std::string> seen;
  for (const std::string& pattern : Split(list, ", ")) {
    ASSIGN_OR_RETURN(const Strings names, ExpandRanges(pattern));
    for (const std::string& name : names) {
      if (Exists(name)) return Invalid("-i takes one inventory, and '{}' is a file", name);
      if (!IsHostName(name)) {
        return Invalid("there is no inventory at {}, and '{}' is not a host's name", list, name);
      }
      if (seen.insert(name).second) inventory.hosts.push_back({.name = name, .over_ssh = true});
    }
  }
  if (inventory.hosts.empty()) return Invalid("the list of hosts after -i is empty");
  return inventory;
}

}  // namespace

std::string StateFolder() {
  const std::string named = Environment("GPUFORM_STATE");
  return named.empty() ? XdgFolder("XDG_STATE_HOME", ".local/state") : named;
}

RecordsPlace PlaceOfRecords() { return {StateFolder(), Environment("GPUFORM_DATABASE")}; }

std::string CacheFolder() { return XdgFolder("XDG_CACHE_HOME", ".cache"); }

std::string Actor() {
  std::string name = Environment("SUDO_USER");
  if (const passwd* user = name.empty() ? getpwuid(getuid()) : nullptr) name = user->pw_name;
  utsname machine{};
  uname(&machine);
  return Printable(
      Format("{}@{}", name.empty() ? std::to_string(getuid()) : name, machine.nodename));
}

StatusOr<Inventory> LoadInventory(const Options& options) {
  if (options.local) return Inventory{.hosts = {{.name = "localhost"}}};
  const std::string path = options.inventory.value_or(kDefaultInventory);
  if (Exists(path)) return Inventory::Load(path);
  if (StrContains(path, ",")) return InventoryOfNames(path);
  // A named host is not reached without an inventory unless the user asks for that: a command that
  // was only run in the wrong folder would skip the host's drain commands.
  if (options.hosts.size() != 1 || !IsHostName(options.hosts[0]) || options.hosts[0] == "all")
    return Inventory::Load(path);
  return Invalid("there is no inventory at {}", path)
      .Fix("Name one with -i. To reach this host over SSH without one: -i {},", options.hosts[0]);
}

StatusOr<std::vector<Host>> SelectHosts(const Options& options) {
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  return inventory.Select(options.hosts);
}

}  // namespace gpuform::controller
