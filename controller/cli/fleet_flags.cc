// The commands that take playbooks or hosts.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"

namespace gpuform::controller {
namespace {

void AddBudgetFlag(CLI::App& command, RolloutOptions& given) {
  command.add_option("--max-unavailable", given.max_unavailable,
                     "In place of the playbook's budgets: a number of hosts, or a share");
}

}  // namespace

void CommandLine::DeclarePlaybookCommands() {
  CLI::App& validate = Add(app_, "validate", "Check a playbook, with no network", Validate);
  CLI::App& lock = Add(app_, "lock", "Fix a playbook's versions and hashes in its lock file", Lock);
  CLI::App& plan = Add(app_, "plan", "Show what apply would change", Plan);
  CLI::App& apply = Add(app_, "apply", "Make hosts match a playbook, and verify them", Apply);
  for (CLI::App* command : {&validate, &lock, &plan, &apply}) {
    command->add_option("PLAYBOOK", options_.playbook, "The playbook's file")->required();
    TakesHosts(*command);
  }
  for (CLI::App* command : {&lock, &plan, &apply}) {
    command->add_flag("--locked", options_.locked, "Refuse a lock that is missing or out of date");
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
  TakesTurns(plan);
  TakesTurns(apply);
}

void CommandLine::DeclareHostCommands() {
  CLI::App& status = Add(app_, "status", "Show each host's checks and their evidence", ShowStatus);
  CLI::App& rollback = Add(app_, "rollback", "Return hosts to their previous generation", RollBack);
  CLI::App& generations =
      Add(app_, "generations", "List what each host can be rolled back to", ShowGenerations);
  CLI::App& gc =
      Add(app_, "gc", "Delete old generations from hosts, and show what stays", CollectGarbage);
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
  gc.add_flag("--discard-local", options_.discard_local,
              "Also delete the retired toolkits and users' files that gc lists as kept");
  Changes(rollback);
  ReplacesEnvironments(rollback);
  TakesTurns(rollback);
  Changes(gc);
  DeclareRollout();
}

void CommandLine::DeclareDrift() {
  DriftOptions& given = options_.drift;
  CLI::App& drift = Add(
      app_, "drift", "Show what has changed behind gpuform's back, and what it breaks", ShowDrift);
  CLI::App& accept =
      Add(drift, "accept", "Print the playbook change that would keep a host's drift", AcceptDrift);
  CLI::App& hold = Add(app_, "hold", "Suspend automatic repair while you debug", HoldHosts);
  for (CLI::App* command : {&drift, &accept, &hold}) {
    command->add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
    TakesHosts(*command);
  }
  drift.add_flag("--deep", given.deep, "Hash every file now");
  drift.add_flag("--watch", given.watch, "Go on, and print each change as it comes")
      ->excludes("--deep");
  accept.add_option("--playbook", options_.playbook, "Also say where in this file")
      ->type_name("FILE");
  hold.add_option("--for", given.duration, "How long, as in 2h");
  hold.add_option("--reason", given.reason, "Shown to whoever looks");
  hold.add_flag("--release", given.release, "Lift the hold")->excludes("--for");
}

void CommandLine::TakesTurns(CLI::App& command) {
  AddBudgetFlag(command, options_.rollout);
  command.add_flag("--no-drain", options_.rollout.no_drain,
                   "Do not run the inventory's drain commands");
}

void CommandLine::DeclareRollout() {
  RolloutOptions& given = options_.rollout;
  CLI::App& rollout = *app_.add_subcommand("rollout", "Watch or steer a change to many hosts");
  rollout.require_subcommand(1);
  CLI::App& status = Add(rollout, "status", "Show where each host stands, and why", ShowRollout);
  CLI::App& pause = Add(rollout, "pause", "Begin no more hosts, and hold them", PauseRollout);
  CLI::App& resume = Add(rollout, "resume", "Go on, and try failed hosts again", ResumeRollout);
  CLI::App& abort = Add(rollout, "abort", "Change no more hosts, and end it", AbortRollout);
  for (CLI::App* command : {&status, &pause, &resume, &abort}) {
    command->add_option_function<uint32_t>(
        "ID", [&given](uint32_t number) { given.id = number; },
        "The rollout's number (default: the one that is unfinished)");
    // A rollout has stored its hosts. This lets a script give every command the same flags.
    command->add_option_function<std::string>("-i,--inventory", [](const std::string&) {})
        ->group("");
  }
  resume.add_option("--skip", given.skip, "Go on without these hosts: names or globs")
      ->allow_extra_args(false);
  resume.add_flag("--skip-failed", given.skip_failed, "Go on without the hosts that have failed");
  abort.add_flag("--rollback", given.roll_back, "Also roll back the hosts that it has changed");
  for (CLI::App* command : {&resume, &abort}) AddBudgetFlag(*command, given);
  for (CLI::App* command : {&pause, &resume, &abort}) Asks(*command);

  CLI::App& history = Add(app_, "history", "List who changed which host, and how", ShowHistory);
  history.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
  history.add_option("-n,--last", given.last, "How many changes to show")
      ->check(CLI::Range(1, 100000000))
      ->capture_default_str();
  TakesHosts(history);
}

}  // namespace gpuform::controller
