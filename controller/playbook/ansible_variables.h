// Ansible's variables, and what they mean for one host.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "controller/playbook/inventory.h"
#include "controller/playbook/limits.h"

namespace gpuform::controller {

// Somewhere in a file. `problems` must outlive it.
struct Place {
  void Complain(const std::string& message) const { problems->Add(line, column, message); }

  Problems* problems = nullptr;
  int line = 1;
  int column = 1;
};

struct AnsibleValue {
  // Absent for null, a list, a map or an encrypted value. It still hides a weaker value.
  std::optional<std::string> text;
  Place place;
  // Tagged !unsafe, so its braces are not Jinja.
  bool literal = false;
  // Encrypted by ansible-vault, so it has a value that cannot be read here.
  bool encrypted = false;
};

using AnsibleVariables = std::map<std::string, AnsibleValue>;

// Sets all but the host's name and groups, and leaves passwords out. A bad address or port is
// reported where it was written. An SSH port that is no port becomes -1. A value that cannot be
// worked out is no error here: it goes into `host.unresolved`. `allowance` pays for what references
// add.
void ApplyAnsibleVariables(AnsibleVariables variables, Host& host, limits::Allowance& allowance);

// "'word'" if it is a plain name, else "this". A slip can put a password where a name belongs, so
// messages quote an Ansible file only through here.
std::string QuoteName(const std::string& word);

}  // namespace gpuform::controller
