#include <unistd.h>

#include <CLI/CLI.hpp>
#include <clocale>
#include <csignal>
#include <cstdlib>

#include "controller/cli/commands.h"

namespace gpuform {
namespace {

using Action = StatusOr<int> (*)(const Options&, Console&);

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", Format("gpuform {}", ProgramVersion()));
    app_.add_flag("--json", options_.json, "Print one JSON object on standard output");
    app_.footer(
        "Exit status: 0 fine, 1 failed, drifted or refused, 2 bad usage or input,\n"
        "3 a check is unknown or a host did not answer, 4 changes pending (plan --check).");
    app_.require_subcommand(0, 1);
    DeclareSetup();
    DeclarePlaybookCommands();
    DeclareMatch();
    DeclareHostCommands();
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      const Strings words(argv + 1, argv + argc);
      return Console(Contains(words, "--json"), false).PrintError(UsageError(error, words));
    }
    Console console(options_.json, options_.yes);
    if (action_ == nullptr) {
      return console.PrintError(Invalid("no command was given").Fix("See `gpuform --help`."));
    }
    const StatusOr<int> status = action_(options_, console);
    return status.ok() ? *status : console.PrintError(status.status());
  }

 private:
  Status UsageError(const CLI::ParseError& error, const Strings& words) {
    if (const auto chosen = app_.get_subcommands(); !chosen.empty()) {
      return Invalid("{}", error.what()).Fix("See `gpuform {} --help`.", chosen[0]->get_name());
    }
    Strings commands;
    for (const CLI::App* command : app_.get_subcommands({}))
      commands.push_back(command->get_name());
    for (const std::string& word : words) {
      if (word.starts_with('-')) continue;
      return Invalid("there is no command '{}'", word).Fix("{}", Suggest(word, commands));
    }
    return Invalid("{}", error.what()).Fix("See `gpuform --help`.");
  }

  CLI::App& Add(CLI::App& parent, const char* name, const char* help, Action action) {
    CLI::App& command = *parent.add_subcommand(name, help);
    command.add_flag("--json", options_.json, "Print one JSON object on standard output");
    command.callback([this, action] { action_ = action; });
    return command;
  }

  void TakesHosts(CLI::App& command) {
    CLI::Option* inventory = command.add_option_function<std::string>(
        "-i,--inventory", [this](const std::string& path) { options_.inventory = path; },
        "The inventory (default: ./inventory.yaml)");
    command.add_flag("--local", options_.local, "This machine, with no inventory or certificates")
        ->excludes(inventory);
    command.add_option("--parallel", options_.parallel, "Hosts to work on at once")
        ->check(CLI::Range(1, 4096))
        ->capture_default_str();
  }

  void Asks(CLI::App& command) { command.add_flag("-y,--yes", options_.yes, "Do not ask first"); }

  void Changes(CLI::App& command) {
    Asks(command);
    command.add_flag("--wait", options_.wait, "Wait for a change that someone else is making");
    command
        .add_option("--package-wait", options_.package_wait,
                    "Seconds to wait for apt's or dnf's lock")
        ->capture_default_str();
  }

  void ReplacesEnvironments(CLI::App& command) {
    command.add_flag("--discard-local", options_.discard_local,
                     "With --yes: accept that hand-installed packages and edits are lost");
  }

  void DeclareSetup() {
    Asks(Add(app_, "init", "Make the certificate authority, a starter inventory and a playbook",
             Init));
    CLI::App& cert = *app_.add_subcommand("cert", "Manage certificates")->require_subcommand(1);
    CLI::App& issue =
        Add(cert, "issue", "Make a key and a certificate for each name", IssueCertificates);
    issue.add_option("NAMES", options_.names, "Hosts as the inventory names them, or people")
        ->required();
    issue.add_option("--role", options_.certificate.role, "A viewer can only plan and see status")
        ->check(CLI::IsMember({kNodeRole, kOperatorRole, kViewerRole}))
        ->capture_default_str();
    issue.add_option("--address", options_.certificate.addresses, "Another name or IP of the node")
        ->allow_extra_args(false);
    issue.add_option("--days", options_.certificate.days, "How long it is valid")
        ->check(CLI::Range(1, 7300))
        ->capture_default_str();
    issue.add_option("--out", options_.out, "Each name gets a folder in this one")
        ->capture_default_str();
    Asks(issue);
  }

  void DeclarePlaybookCommands() {
    CLI::App& validate = Add(app_, "validate", "Check a playbook, with no network", Validate);
    CLI::App& lock =
        Add(app_, "lock", "Fix a playbook's versions and hashes in its lock file", Lock);
    CLI::App& plan = Add(app_, "plan", "Show what apply would change", Plan);
    CLI::App& apply = Add(app_, "apply", "Make hosts match a playbook, and verify them", Apply);
    for (CLI::App* command : {&validate, &lock, &plan, &apply}) {
      command->add_option("PLAYBOOK", options_.playbook, "The playbook's file")->required();
      TakesHosts(*command);
    }
    for (CLI::App* command : {&lock, &plan, &apply}) {
      command->add_flag("--locked", options_.locked,
                        "Refuse a lock that is missing or out of date");
    }
    for (CLI::App* command : {&plan, &apply}) {
      command->add_option("-l,--limit", options_.hosts, "Only these hosts, groups, globs or labels")
          ->allow_extra_args(false);
      command->add_flag("--replace", options_.replace,
                        "Take over hosts that follow another playbook");
    }
    lock.add_flag("--upgrade", options_.upgrade, "Drop the pins and take the newest updates")
        ->excludes("--locked");
    lock.add_option("--fetch", options_.fetch, "Also download everything for this platform")
        ->check(CLI::IsMember(Strings(kPlatforms.begin(), kPlatforms.end())));
    plan.add_flag("--check", options_.check, "Exit with 4 if there are changes to make");
    plan.add_option("--explain", options_.explain, "Only print the stack that this host gets");
    Changes(apply);
    ReplacesEnvironments(apply);
  }

  void DeclareMatch() {
    CLI::App& match =
        Add(app_, "match", "Find the versions of a package whose symbols fit a wheel", Match);
    MatchOptions& given = options_.match;
    match.add_option("WHEEL", given.wheel, "A requirement, or a wheel's path or URL")->required();
    match.add_option("--with", given.with, "The package to try, as in 'torch>=2.8,<2.11'")
        ->required();
    match.add_option("--cuda", given.cuda, "Both must be built for this CUDA major");
    match.add_option("--python-version", given.python, "The nodes' Python")->capture_default_str();
    match.add_option("--glibc", given.glibc, "The nodes' glibc")->capture_default_str();
    match.add_option("--platform", given.platform, "The nodes' platform (default: this one)")
        ->check(CLI::IsMember(Strings(kPlatforms.begin(), kPlatforms.end())));
    match.add_option("-i,--index-url", given.index, "In place of pip's configured index");
    match.add_option("--extra-index-url", given.extra_indexes, "Another index")
        ->allow_extra_args(false);
    match.add_option("-f,--find-links", given.find_links, "A folder or page of wheels")
        ->allow_extra_args(false);
    match.add_flag("--no-index", given.no_index, "Look only in --find-links");
    match.add_option("--limit", given.limit, "Candidates to try, besides those of another CUDA")
        ->check(CLI::Range(1, 10000))
        ->capture_default_str();
    match.add_flag("--all", given.all, "Go on to large wheels even after one fits");
  }

  void DeclareHostCommands() {
    CLI::App& status =
        Add(app_, "status", "Show each host's checks and their evidence", ShowStatus);
    CLI::App& rollback =
        Add(app_, "rollback", "Return hosts to their previous generation", RollBack);
    CLI::App& generations =
        Add(app_, "generations", "List what each host can be rolled back to", ShowGenerations);
    CLI::App& gc =
        Add(app_, "gc", "Delete old generations and retired toolkits from hosts", CollectGarbage);
    CLI::App& doctor = Add(app_, "doctor", "Say why hosts' stacks are broken", Doctor);
    options_.doctor.Declare(doctor);
    for (CLI::App* command : {&status, &doctor, &rollback, &generations, &gc}) {
      command->add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
      TakesHosts(*command);
    }
    status.add_flag("--verify", options_.verify, "Hash every file and run every probe anew");
    rollback.add_option_function<uint32_t>(
        "--to", [this](uint32_t number) { options_.to = number; },
        "This generation; 0 is the host as gpuform found it");
    gc.add_option("--keep", options_.keep, "Generations to keep besides the active one")
        ->capture_default_str();
    Changes(rollback);
    ReplacesEnvironments(rollback);
    Changes(gc);
  }

  CLI::App app_{
      "Makes the CUDA stack of Linux GPU hosts match a playbook, and proves that it works.",
      "gpuform"};
  Options options_;
  Action action_ = nullptr;
};

}  // namespace
}  // namespace gpuform

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in declaring the options can throw.
int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  // For the names in archives.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  // Resolve names as ssh and ping do, and leave the explaining of failures to gpuform.
  setenv("GRPC_DNS_RESOLVER", "native", 0);
  setenv("GRPC_VERBOSITY", "NONE", 0);
  // Output is flushed as it is written, and gRPC's threads may still be running.
  const int status = gpuform::CommandLine().Run(argc, argv);
  std::cout.flush();
  _exit(status);
}
