// Parses the arguments and runs the command. The *_flags.cc files declare the commands.
#pragma once

#include <CLI/CLI.hpp>

#include "controller/cli/console.h"
#include "controller/cli/options.h"

namespace gpuform::controller {

class CommandLine {
 public:
  CommandLine();
  // Returns the exit status.
  int Run(int argc, char** argv);

 private:
  using Action = StatusOr<int> (*)(const Options&, Console&);

  Status UsageError(const CLI::ParseError& error, const Strings& words);
  CLI::App& Add(CLI::App& parent, const char* name, const char* help, Action action);
  // Each adds flags that several commands share.
  void TakesHosts(CLI::App& command);
  void Asks(CLI::App& command);
  void Changes(CLI::App& command);
  void ReplacesEnvironments(CLI::App& command);
  void TakesTurns(CLI::App& command);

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

  CLI::App app_{
      "Makes the CUDA stack of Linux GPU hosts match a playbook, and proves that it works.",
      "gpuform"};
  Options options_;
  Action action_ = nullptr;
};

}  // namespace gpuform::controller
