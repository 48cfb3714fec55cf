// The flags of the commands that take playbooks or hosts.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"

namespace gpuform::controller {
namespace {

void AddBudgetFlag(CLI::App& command, RolloutOptions& given) {
  command.add_option("--max-unavailable", given.max_unavailable,
                     "How many hosts may be down at once, as 2 or 25%; overrides the playbook");
}

}  // namespace

void CommandLine::DeclarePlaybookCommands() {
  CLI::App& validate =
      AddCommand(app_, "validate", "Check a playbook, with no network", RunValidate);
  CLI::App& lock =
      AddCommand(app_, "lock", "Pin a playbook's versions and hashes in its lock file", RunLock);
  CLI::App& plan = AddCommand(app_, "plan", "Show what apply would change", RunPlan);
  CLI::App& apply =
      AddCommand(app_, "apply", "Make hosts match a playbook, and verify them", RunApply);
  for (CLI::App* command : {&validate, &lock, &plan, &apply}) {
    command->add_option("PLAYBOOK", options_.playbook, "The playbook's file")->required();
    AddConnectionFlags(*command);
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
  AddChangeFlags(apply);
  AddDiscardLocalFlag(apply);
  AddRolloutFlags(plan);
  AddRolloutFlags(apply);
}

void CommandLine::DeclareHostCommands() {
  CLI::App& status =
      AddCommand(app_, "status", "Show each host's checks and their evidence", RunStatus);
  CLI::App& rollback =
      AddCommand(app_, "rollback", "Return hosts to their previous generation", RunRollback);
  CLI::App& generations =
      AddCommand(app_, "generations", "List what each host can be rolled back to", RunGenerations);
  CLI::App& gc =
      AddCommand(app_, "gc", "Delete old generations from hosts, and show what stays", RunGc);
  CLI::App& doctor = AddCommand(app_, "doctor", "Say why hosts' stacks are broken", RunDoctor);
  options_.doctor.Declare(doctor);
  for (CLI::App* command : {&status, &doctor, &rollback, &generations, &gc}) {
    command->add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
    AddConnectionFlags(*command);
  }
  status.add_flag("--verify", options_.verify, "Hash every file and run every probe again");
  status.add_flag("--table", options_.table,
                  "Show which hosts have which GPUs, driver, toolkit and torch, and mark odd ones");
  rollback.add_option_function<uint32_t>(
      "--to", [this](uint32_t number) { options_.to = number; },
      "Return to this generation; 0 is the host as gpuform found it");
  gc.add_option("--keep", options_.keep, "Generations to keep besides the active one")
      ->capture_default_str();
  gc.add_flag("--discard-local", options_.discard_local,
              "Also delete the retired toolkits and users' files that gc lists as kept");
  AddChangeFlags(rollback);
  AddDiscardLocalFlag(rollback);
  AddRolloutFlags(rollback);
  AddChangeFlags(gc);
  DeclareRollout();
}

void CommandLine::DeclareDrift() {
  DriftOptions& given = options_.drift;
  CLI::App& drift = AddCommand(
      app_, "drift", "Show what was changed outside gpuform, and what that breaks", RunDrift);
  CLI::App& accept = AddCommand(
      drift, "accept", "Print the playbook change that would keep a host's drift", RunDriftAccept);
  CLI::App& hold = AddCommand(app_, "hold", "Suspend automatic repair while you debug", RunHold);
  for (CLI::App* command : {&drift, &accept, &hold}) {
    command->add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
    AddConnectionFlags(*command);
  }
  drift.add_flag("--deep", given.deep, "Hash every file now");
  drift.add_flag("--watch", given.watch, "Keep running, and print each change as it happens")
      ->excludes("--deep");
  accept
      .add_option("--playbook", options_.playbook, "Also give the lines of this playbook to change")
      ->type_name("FILE");
  hold.add_option("--for", given.duration, "How long the hold lasts, as in 2h");
  hold.add_option("--reason", given.reason, "Why; `gpuform drift` shows it to others");
  hold.add_flag("--release", given.release, "Lift the hold")->excludes("--for");
}

void CommandLine::DeclareRepair() {
  CLI::App& repair =
      AddCommand(app_, "repair",
                 "Repair hosts and their agents, over SSH if an agent does not answer", RunRepair);
  repair.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
  repair.add_flag("--dry-run", options_.repair.dry_run, "Only show what it would do");
  repair.add_flag("--restart", options_.repair.restart,
                  "Also restart a service that is down or hung although its files are intact");
  repair.add_flag("--driver", options_.repair.driver,
                  "On a host with no playbook, also reload or build the driver's modules");
  repair.add_flag("--without-database", options_.repair.without_database,
                  "Repair one host even if the shared database cannot be used, with no budget");
  AddConnectionFlags(repair);
  AddChangeFlags(repair);
  AddDiscardLocalFlag(repair);
  AddRolloutFlags(repair);
  repair.get_option("--without-database")->excludes("--switch-records");
}

void CommandLine::AddRolloutFlags(CLI::App& command) {
  AddBudgetFlag(command, options_.rollout);
  command.add_flag("--no-drain", options_.rollout.no_drain,
                   "Do not run the inventory's drain commands");
  command.add_flag("--switch-records", options_.rollout.switch_records,
                   "Move hosts whose rollouts are recorded elsewhere to this controller's records");
}

void CommandLine::DeclareRollout() {
  RolloutOptions& given = options_.rollout;
  CLI::App& rollout = *app_.add_subcommand("rollout", "Show or control a change to many hosts");
  rollout.require_subcommand(1);
  CLI::App& status =
      AddCommand(rollout, "status", "Show where each host stands, and why", RunRolloutStatus);
  CLI::App& pause = AddCommand(rollout, "pause", "Start no more hosts until the rollout is resumed",
                               RunRolloutPause);
  CLI::App& resume = AddCommand(
      rollout, "resume", "Continue the rollout, and try failed hosts again", RunRolloutResume);
  CLI::App& abort =
      AddCommand(rollout, "abort", "End the rollout, and change no more hosts", RunRolloutAbort);
  for (CLI::App* command : {&status, &pause, &resume, &abort}) {
    command->add_option_function<uint32_t>(
        "ID", [&given](uint32_t number) { given.id = number; },
        "The rollout's number (default: the one that is unfinished)");
  }
  // A rollout has stored its hosts. This lets a script give every command the same flags.
  for (CLI::App* command : {&status, &pause}) {
    command->add_option_function<std::string>("-i,--inventory", [](const std::string&) {})
        ->group("");
  }
  for (CLI::App* command : {&resume, &abort}) {
    command
        ->add_option_function<std::string>(
            "-i,--inventory", [this](const std::string& path) { options_.inventory = path; },
            "Has this machine's drain programs and SSH keys (default: ./inventory.yaml, if any)")
        ->type_name("FILE");
    command
        ->add_option("-F,--ssh-config", options_.ssh.config,
                     "Read this file in place of the one with which the rollout began")
        ->type_name("FILE");
  }
  resume.add_option("--skip", given.skip, "Continue without these hosts: names or globs")
      ->allow_extra_args(false);
  resume.add_flag("--skip-failed", given.skip_failed,
                  "Continue without the hosts that have failed");
  abort.add_flag("--rollback", given.roll_back, "Also roll back the hosts that it has changed");
  for (CLI::App* command : {&resume, &abort}) AddBudgetFlag(*command, given);
  for (CLI::App* command : {&pause, &resume, &abort}) AddYesFlag(*command);

  CLI::App& history =
      AddCommand(app_, "history", "List who changed which host, and how", RunHistory);
  history.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
  history.add_option("-n,--last", given.last, "How many changes to show")
      ->check(CLI::Range(1, 100000000))
      ->capture_default_str();
  AddConnectionFlags(history);
}

}  // namespace gpuform::controller
