// Reads the simple commands of a shell script, without running any. It takes every branch and runs
// every function's body once, which is right for the scripts that start servers.
#pragma once

#include <functional>

#include "common/text.h"

namespace gpuform::agent {

inline constexpr size_t kLargestScript = 256 << 10;

// Stands for the output of a command, which cannot be known.
inline constexpr char kUnknownText[] = "\x01";

// Gives a variable's value, or a positional parameter's.
using ShellLookup = std::function<std::string(const std::string&)>;

// Calls `run` with each command's words and its line. A command is expanded only after the one
// before it has run. `run` returns false to stop.
void ReadShellCommands(std::string_view text, const ShellLookup& lookup,
                       const std::function<bool(const Strings&, size_t)>& run);

}  // namespace gpuform::agent
