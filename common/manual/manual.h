// A program's commands as plain data, and the man page and shell completions made from them.
#pragma once

#include <string>
#include <vector>

#include "common/text.h"

namespace gpuform {

// A flag or a positional argument.
struct ManualOption {
  // Its spellings, with their dashes. A positional argument has one name, without a dash.
  Strings names;
  // The placeholder for its value, such as FILE. Empty if it takes none.
  std::string value;
  Strings choices;
  std::string help;
  std::string default_value;
  bool required = false;
  bool repeats = false;
  // Its value may be a path.
  bool takes_files = false;

  bool positional() const { return !names[0].starts_with('-'); }
};

// The program itself, or one of its subcommands.
struct ManualCommand {
  // Such as "gpuform cert issue".
  std::string path;
  std::string help;
  std::string footer;
  std::vector<ManualOption> options;
  // The name and the help of each subcommand.
  std::vector<std::pair<std::string, std::string>> commands;
};

// The program first, and each command before its subcommands.
using Manual = std::vector<ManualCommand>;

std::string ManPage(const Manual& manual);
std::string BashCompletion(const Manual& manual);
std::string ZshCompletion(const Manual& manual);

}  // namespace gpuform
