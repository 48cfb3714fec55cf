// Parses systemd's unit files and environment files.
#pragma once

#include <vector>

#include "common/text.h"

namespace gpuform::agent {

// One key=value line.
struct Assignment {
  std::string key;
  std::string value;
  // "file:line".
  std::string origin;
};

// The assignments in one section of a unit file, in order. `file` is only for their origins.
std::vector<Assignment> ParseSection(const std::string& file, const std::string& text,
                                     std::string_view section);
// The assignments in an EnvironmentFile. A key may be an invalid name, such as "export A".
std::vector<Assignment> ParseVariableFile(const std::string& file, const std::string& text);

// Splits a value at spaces, by systemd's rules for quotes and backslashes.
Strings SplitWords(std::string_view value);

// Letters, digits and underscores, not starting with a digit.
bool IsVariableName(std::string_view name);

}  // namespace gpuform::agent
