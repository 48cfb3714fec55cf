// Runs programs, never through a shell. Safe to call from any thread.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

// A program to run, and what it is given.
struct Command {
  // The first is the program's path; PATH is not searched.
  Strings arguments;
  // NAME=value entries. The child inherits no other variable.
  Strings environment;
  // Its standard input.
  std::string input;
  // Run kills it after this long.
  std::chrono::seconds deadline{60};
  // Starts it in a new session, which shields it from the terminal's signals and lets the deadline
  // kill its children too.
  bool own_session = true;
};

// How a program ended, and what it wrote to its standard output and error.
struct ProcessResult {
  // 128 + N for a child that signal N ended.
  int exit_status = 0;
  std::string output;
  std::string errors;
};

// Runs `command` to its end. DeadlineExceeded if it had to be killed. An exit status other than 0
// is not an error.
StatusOr<ProcessResult> Run(const Command& command);
// Returns the program's standard output. If it does not exit with 0, the error quotes what it
// printed.
StatusOr<std::string> RunOrFail(const Command& command);

// Starts `command` on the given descriptors and returns at once. The caller must Wait for it.
StatusOr<pid_t> Spawn(const Command& command, int input, int output, int errors);
// Blocks until `child` ends. Returns its exit status, 128 + N for signal N, or -1 if it is no
// child.
int Wait(pid_t child);

inline constexpr char kSystemPath[] =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
// Returns the path of the first executable `name` in the colon-separated `folders`, or NotFound.
StatusOr<std::string> FindProgram(const std::string& name, std::string_view folders = kSystemPath);
// Only the system's PATH and the C locale, for a program whose output will be parsed.
Strings CleanEnvironment();
// This process's own variables, but for the login to the controller's database.
Strings InheritedEnvironment();
// A path with which to run this same executable again.
std::string OwnProgram();

}  // namespace gpuform
