// Parses the arguments into Options, and calls the function of commands.h that they name. The
// *_flags.cc files declare the commands and their flags.
#pragma once

#include <CLI/CLI.hpp>

#include "controller/cli/console.h"
#include "controller/operations/options.h"

namespace gpuform::controller {

class CommandLine {
 public:
  CommandLine();
  // Returns the exit status.
  int Run(int argc, char** argv);

 private:
  using Action = StatusOr<int> (*)(const Options&, Console&);

  Status UsageError(const CLI::ParseError& error, const Strings& words);
  CLI::App& AddCommand(CLI::App& parent, const char* name, const char* help, Action action);
  // Each adds flags that several commands share.
  void AddConnectionFlags(CLI::App& command);
  void AddYesFlag(CLI::App& command);
  void AddChangeFlags(CLI::App& command);
  void AddDiscardLocalFlag(CLI::App& command);
  void AddRolloutFlags(CLI::App& command);

  // Each declares some commands. --help lists them in the order of the calls.
  void DeclareSetup();
  void DeclarePlaybookCommands();
  void DeclareHostCommands();
  void DeclareRollout();
  void DeclareDrift();
  void DeclareAdopt();
  void DeclareBundle();
  void DeclareMatch();
  void DeclareRepair();
  void DeclareServe();
  void DeclareRecords();

  CLI::App app_{
      "Makes the CUDA stack of Linux GPU hosts match a playbook, and proves that it works.",
      "gpuform"};
  Options options_;
  // The command that was named, once the arguments are parsed.
  Action action_ = nullptr;
};

}  // namespace gpuform::controller
