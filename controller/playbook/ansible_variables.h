// Ansible's variables, and what they mean for one host.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "controller/playbook/inventory.h"
#include "controller/playbook/limits.h"

namespace gpuform::controller {

// A position in a file, at which errors can be reported. `problems` must outlive it.
struct FilePosition {
  void AddError(const std::string& message) const { problems->Add(line, column, message); }

  Problems* problems = nullptr;
  int line = 1;
  int column = 1;
};

struct AnsibleValue {
  // Unset for null, a list, a map or an encrypted value. Those still override a weaker level.
  std::optional<std::string> text;
  FilePosition place;
  // Tagged !unsafe, so its braces are not Jinja.
  bool literal = false;
  // Encrypted by ansible-vault, so it has a value that cannot be read here.
  bool encrypted = false;
};

using AnsibleVariables = std::map<std::string, AnsibleValue>;

// Sets every field of `host` but its name and groups, and leaves passwords out. A bad address or
// agent's port is reported where it was written. An invalid SSH port becomes -1. A value that only
// Ansible could evaluate is no error here, and goes into `host.unresolved`. The text that {{ name
// }} adds is charged to `budget`.
void ApplyAnsibleVariables(AnsibleVariables variables, Host& host, limits::MemoryBudget& budget);

// Whether `word` is a plain name. A typing mistake can put a password where a name belongs, so no
// message may repeat any other text from an Ansible file.
bool IsSafeToQuote(const std::string& word);
// Names `word` in a message: in quotes if that is safe, else as "this".
std::string QuoteName(const std::string& word);

}  // namespace gpuform::controller
