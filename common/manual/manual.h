// A program's commands as plain data, and the man page and shell completions made from them.
#pragma once

#include <string>
#include <vector>

#include "common/text.h"

namespace gpuform {

struct ManualOption {
  // With their dashes. One that goes by its position has one name, with none.
  Strings names;
  // What follows it, such as FILE. Empty for a flag.
  std::string value;
  Strings choices;
  std::string help;
  std::string usual;
  bool required = false;
  bool repeats = false;
  // Its value may be a path.
  bool takes_files = false;

  bool positional() const { return !names[0].starts_with('-'); }
};

struct ManualCommand {
  // Such as "gpuform cert issue".
  std::string path;
  std::string help;
  std::string footer;
  std::vector<ManualOption> options;
  // Each as its name and its help.
  std::vector<std::pair<std::string, std::string>> commands;
};

// The program itself, then each command before its own.
using Manual = std::vector<ManualCommand>;

std::string ManPage(const Manual& manual);
std::string BashCompletion(const Manual& manual);
std::string ZshCompletion(const Manual& manual);

}  // namespace gpuform
