// The syntax of systemd's files.
#pragma once

#include <vector>

#include "common/text.h"

namespace gpuform::agent {

struct Assignment {
  std::string key;
  std::string value;
  // "file:line".
  std::string origin;
};

// Those of one section of a unit file, in order.
std::vector<Assignment> ParseSection(const std::string& file, const std::string& text,
                                     std::string_view section);
// Those of an EnvironmentFile. A key may be no valid name, as in "export A".
std::vector<Assignment> ParseVariableFile(const std::string& file, const std::string& text);

// Splits a value at spaces, by systemd's rules for quotes and backslashes.
Strings SplitWords(std::string_view value);

bool IsVariableName(std::string_view name);

}  // namespace gpuform::agent
