// The hosts of a fleet, and how to pick among them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/protocol.h"
#include "controller/playbook/yaml.h"

namespace gpuform::controller {

// How to log in to a host. Whatever is unset here comes from ~/.ssh/config.
struct SshSettings {
  std::string user;
  int port = 0;
  // A private key's file.
  std::string identity;
};

// The commands that take a host out of service and put it back. They run on the controller. Each is
// a program and its arguments, with the host's variables filled in.
struct Drain {
  Strings before;
  Strings after;
  uint32_t timeout_seconds = 3600;
  // An error if the commands use an unresolved variable. They are then empty.
  Status problem;
};

// One host, with the settings of `defaults` and of its groups applied.
struct Host {
  // The name or IP address to connect to.
  const std::string& ConnectAddress() const { return address.empty() ? name : address; }
  // Fails if one of these variables is unresolved.
  Status CheckVariables(const Strings& names) const;
  // Each fails if a variable that is needed to connect in that way is unresolved.
  Status CheckTlsVariables() const;
  Status CheckSshVariables() const;

  // The inventory's name for the host, which its certificate must also have.
  std::string name;
  // Where to connect. Empty to use `name`.
  std::string address;
  // The agent's port.
  int port = kDefaultPort;
  std::set<std::string> groups;
  Variables labels;
  Variables variables;
  // Whether the inventory says `transport: ssh`.
  bool over_ssh = false;
  SshSettings ssh;
  Drain drain;
  // Variables whose value only Ansible could work out, each with a message that says where it is
  // set. Whatever uses one must fail, and for this host alone.
  Variables unresolved;
  // The URL of the store from which it fetches archives, or empty. It may hold a login: show or
  // store only what StoreWithoutSecrets makes of it.
  std::string artifacts;
};

struct Inventory {
  // Reads gpuform's own format or one of Ansible's. The error lists every problem that was found.
  static StatusOr<Inventory> Load(const std::string& path);

  // Each pattern is a comma-separated list of terms: hosts, ranges, groups, globs, `label=value` or
  // `all`. A term that starts with ! excludes its hosts, and one with & keeps only its own. With no
  // patterns, every host is selected. A term that matches nothing is an error, since it is probably
  // a typing mistake.
  StatusOr<std::vector<Host>> Select(const Strings& patterns) const;

  std::vector<Host> hosts;
  // Every group's name, including groups with no hosts.
  std::set<std::string> groups;
};

// "gpu[01-03]" gives gpu01, gpu02 and gpu03. Ansible's [01:03], [01:09:2] and [a:c] work too.
StatusOr<Strings> ExpandRanges(const std::string& pattern);

// Whether `name` is a DNS name or an IP address.
bool IsHostName(const std::string& name);
// As IsHostName, but false for "name:port". An IPv6 address has more than one colon.
bool IsHostWithoutPort(const std::string& name);

}  // namespace gpuform::controller
