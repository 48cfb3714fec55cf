#include "controller/cli/workspace.h"

#include <pwd.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace gpuform {
namespace {

std::string XdgFolder(const char* variable, const char* below_home) {
  if (const std::string base = Environment(variable); base.starts_with('/'))
    return base + "/gpuform";
  std::string home = Environment("HOME");
  if (const passwd* user = home.empty() ? getpwuid(geteuid()) : nullptr) home = user->pw_dir;
  return Format("{}/{}/gpuform", home, below_home);
}

}  // namespace

std::string StateFolder() {
  const std::string named = Environment("GPUFORM_STATE");
  return named.empty() ? XdgFolder("XDG_STATE_HOME", ".local/state") : named;
}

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
  return Inventory::Load(options.inventory.value_or(kDefaultInventory));
}

StatusOr<std::unique_ptr<Fleet>> Connect(const std::vector<Host>& hosts, const Options& options,
                                         bool changing, Console& console) {
  if (hosts.empty()) {
    return Invalid("no host is selected")
        .Fix("Check the hosts in the inventory, in the playbook and on the command line.");
  }
  ASSIGN_OR_RETURN(const Fleet::Connector connect, MakeConnector(hosts, options, console));
  return std::make_unique<Fleet>(
      hosts, connect,
      Fleet::Options{options.parallel, Actor(), changing, options.wait, options.package_wait},
      console.progress());
}

}  // namespace gpuform
