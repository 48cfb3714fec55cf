// The hosts of a fleet, and how to pick among them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/protocol.h"
#include "controller/playbook/yaml.h"

namespace gpuform::controller {

// What the inventory leaves unset, ~/.ssh/config decides.
struct SshSettings {
  std::string user;
  int port = 0;
  // A private key's file.
  std::string identity;
};

// Commands that run on the controller, each a program and its arguments, with the host's variables
// filled in.
struct Drain {
  Strings before;
  Strings after;
  uint32_t timeout_seconds = 3600;
  // Set if the commands could not be worked out. They are then empty.
  Status problem;
};

struct Host {
  const std::string& Dialled() const { return address.empty() ? name : address; }
  // Fails if one of these variables is unresolved.
  Status CheckVariables(const Strings& names) const;
  // Each fails if a variable that is needed to connect in that way is unresolved.
  Status CheckTlsVariables() const;
  Status CheckSshVariables() const;

  // Also the name that its certificate must have.
  std::string name;
  // Where to dial, if not at the name.
  std::string address;
  int port = kDefaultPort;
  std::set<std::string> groups;
  Variables labels;
  Variables variables;
  // `transport: ssh`.
  bool over_ssh = false;
  SshSettings ssh;
  Drain drain;
  // Variables whose value only Ansible could work out, each with a message that says where it is
  // set. Whatever uses one must fail, and for this host alone.
  Variables unresolved;
};

struct Inventory {
  static StatusOr<Inventory> Load(const std::string& path);

  // Each pattern is a comma-separated list of hosts, ranges, groups, globs, `label=value` or
  // `all`. A term that starts with ! takes hosts away, and one with & keeps only its own. No
  // patterns select every host. A term that matches nothing is an error, since it is a slip.
  StatusOr<std::vector<Host>> Select(const Strings& patterns) const;

  std::vector<Host> hosts;
  // Also those with no hosts.
  std::set<std::string> groups;
};

// "gpu[01-03]" gives gpu01, gpu02 and gpu03. Ansible's [01:03], [01:09:2] and [a:c] work too.
StatusOr<Strings> ExpandRanges(const std::string& pattern);

// A DNS name or an IP address.
bool IsHostName(const std::string& name);

}  // namespace gpuform::controller
