#include "controller/cli/command_line.h"

#include "common/manual/generate_command.h"
#include "controller/cli/commands.h"

namespace gpuform::controller {

CommandLine::CommandLine() {
  app_.set_version_flag("--version", Format("gpuform {}", ProgramVersion()));
  app_.add_flag("--json", options_.json, "Print one JSON object on standard output");
  app_.footer(
      "Exit status: 0 fine, 1 failed, drifted or refused, 2 bad usage or input,\n"
      "3 a check is unknown or a host did not answer, 4 changes pending (plan --check).");
  app_.require_subcommand(0, 1);
  DeclareSetup();
  DeclareAdopt();
  DeclarePlaybookCommands();
  DeclareBundle();
  DeclareMatch();
  DeclareHostCommands();
  DeclareDrift();
  DeclareRepair();
  DeclareServe();
  DeclareRecords();
  DeclareGenerate(app_);
}

int CommandLine::Run(int argc, char** argv) {
  try {
    app_.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app_.exit(help);
  } catch (const CLI::ParseError& error) {
    const Strings words(argv + 1, argv + argc);
    return Console(Contains(words, "--json"), false).PrintError(UsageError(error, words));
  }
  // Static, since a connection attempt may outlive the command and still print.
  static Console console(options_.json, options_.yes);
  if (action_ == nullptr) {
    return console.PrintError(Invalid("no command was given").Fix("See `gpuform --help`."));
  }
  const StatusOr<int> status = action_(options_, console);
  return status.ok() ? *status : console.PrintError(status.status());
}

// Adds a fix to CLI11's message: the help to read, or the command that was probably meant.
Status CommandLine::UsageError(const CLI::ParseError& error, const Strings& words) {
  if (const auto chosen = app_.get_subcommands(); !chosen.empty()) {
    return Invalid("{}", error.what()).Fix("See `gpuform {} --help`.", chosen[0]->get_name());
  }
  Strings commands;
  for (const CLI::App* command : app_.get_subcommands({})) {
    if (!command->get_group().empty()) commands.push_back(command->get_name());
  }
  for (const std::string& word : words) {
    if (word.starts_with('-')) continue;
    return Invalid("there is no command '{}'", word).Fix("{}", SpellingHint(word, commands));
  }
  return Invalid("{}", error.what()).Fix("See `gpuform --help`.");
}

CLI::App& CommandLine::AddCommand(CLI::App& parent, const char* name, const char* help,
                                  Action action) {
  CLI::App& command = *parent.add_subcommand(name, help);
  command.add_flag("--json", options_.json, "Print one JSON object on standard output");
  // For `drift accept`, CLI11 calls the subcommand's callback and then its parent's. The first
  // wins.
  command.callback([this, action] { action_ = action_ == nullptr ? action : action_; });
  return command;
}

void CommandLine::AddConnectionFlags(CLI::App& command) {
  CLI::Option* inventory =
      command
          .add_option_function<std::string>(
              "-i,--inventory", [this](const std::string& path) { options_.inventory = path; },
              "The inventory (default: ./inventory.yaml)")
          ->type_name("FILE");
  command
      .add_flag("--local", options_.local,
                "Work on this machine, with no inventory or certificates")
      ->excludes(inventory);
  command.add_flag("--ssh", options_.ssh.only, "Go over SSH, with no daemon or certificates")
      ->excludes("--local");
  command.add_flag("--accept-new-host-keys", options_.ssh.accept_new_keys,
                   "Trust and record an SSH host key that is not known yet");
  command
      .add_option("-F,--ssh-config", options_.ssh.config,
                  "Read this file in place of ~/.ssh/config and the system's")
      ->type_name("FILE");
  command.add_option("--parallel", options_.parallel, "Hosts to work on at once")
      ->check(CLI::Range(1, 4096))
      ->capture_default_str();
}

void CommandLine::AddYesFlag(CLI::App& command) {
  command.add_flag("-y,--yes", options_.yes, "Do not ask first");
}

void CommandLine::AddChangeFlags(CLI::App& command) {
  AddYesFlag(command);
  command.add_flag("--wait", options_.wait, "Wait for a change that someone else is making");
  command
      .add_option("--package-wait", options_.package_wait,
                  "Seconds to wait for apt's or dnf's lock")
      ->capture_default_str();
}

void CommandLine::AddDiscardLocalFlag(CLI::App& command) {
  command.add_flag("--discard-local", options_.discard_local,
                   "With --yes: accept that hand-installed packages and edits are lost");
}

int RunCommandLine(int argc, char** argv) { return CommandLine().Run(argc, argv); }

}  // namespace gpuform::controller
