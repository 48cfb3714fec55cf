// Runs programs, never through a shell. Safe to call from any thread.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

struct Command {
  // The first is the program's path; PATH is not searched.
  Strings arguments;
  // NAME=value. The child gets nothing else.
  Strings environment;
  std::string input;
  std::chrono::seconds deadline{60};
  // A session of its own keeps the terminal's signals from it, and lets the deadline end its
  // children too.
  bool own_session = true;
};

struct Completion {
  // 128 + N for a child that signal N ended.
  int exit_status = 0;
  std::string output;
  std::string errors;
};

// DeadlineExceeded if it had to be killed. An exit status other than 0 is not an error.
StatusOr<Completion> Run(const Command& command);
// The program's output, or an error that quotes its complaint if it does not exit with 0.
StatusOr<std::string> RunOrFail(const Command& command);

// Starts `command` on the given descriptors and returns at once. The caller must Wait for it.
StatusOr<pid_t> Spawn(const Command& command, int input, int output, int errors);
int Wait(pid_t child);

inline constexpr char kSystemPath[] =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
// The first executable `name` in the colon-separated `folders`.
StatusOr<std::string> FindProgram(const std::string& name, std::string_view folders = kSystemPath);
// PATH and a plain locale.
Strings CleanEnvironment();
// This process's own.
Strings InheritedEnvironment();
// A path that starts this very program again.
std::string OwnProgram();

}  // namespace gpuform
