// Reads the simple commands of a shell script, without running any. It takes every branch and
// visits every function's body once, which is accurate enough for the scripts that start servers.
#pragma once

#include <functional>

#include "common/text.h"

namespace gpuform::agent {

inline constexpr size_t kMaxScriptBytes = 256 << 10;

// Stands in a word for text that cannot be known, such as the output of a command.
inline constexpr char kUnknownText[] = "\x01";

// Gives a variable's value, or a positional parameter's.
using ShellLookup = std::function<std::string(const std::string&)>;

// Calls `run` with each command's expanded words and its line number, until `run` returns false. A
// command is expanded only after `run` has seen the one before, so `lookup` can reflect
// assignments.
void ReadShellCommands(std::string_view text, const ShellLookup& lookup,
                       const std::function<bool(const Strings&, size_t)>& run);

}  // namespace gpuform::agent
