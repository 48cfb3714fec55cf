// The flags of the commands that set up certificates and agents.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"

namespace gpuform::controller {

void CommandLine::DeclareSetup() {
  CLI::App& init =
      AddCommand(app_, "init",
                 "Start a new fleet: its authority, a starter inventory and a playbook", RunInit);
  AddYesFlag(init);
  init.add_option("--from", options_.playbook,
                  "Write the playbook of a model server, as SERVER.yaml")
      ->type_name("SERVER")
      ->transform(CLI::IsMember({"sglang", "vllm", "transformers"}, CLI::ignore_case));
  CLI::App& cert = *app_.add_subcommand("cert", "Manage certificates")->require_subcommand(1);
  CLI::App& issue =
      AddCommand(cert, "issue", "Make a key and a certificate for each name", RunCertIssue);
  issue.add_option("NAMES", options_.names, "Hosts as the inventory names them, or people")
      ->required();
  issue
      .add_option("--role", options_.certificate.role,
                  "What the certificate allows; a viewer can only plan and see status")
      ->check(CLI::IsMember({kNodeRole, kOperatorRole, kViewerRole}))
      ->capture_default_str();
  issue.add_option("--address", options_.certificate.addresses, "Another name or IP of the node")
      ->allow_extra_args(false);
  issue.add_option("--days", options_.certificate.days, "How many days the certificate is valid")
      ->check(CLI::Range(1, 7300))
      ->capture_default_str();
  issue.add_option("--out", options_.out, "The folder in which each name gets a subfolder")
      ->capture_default_str();
  AddYesFlag(issue);

  CLI::App& revoke = AddCommand(
      cert, "revoke", "Revoke all certificates of a name, and tell the nodes", RunCertRevoke);
  revoke.add_option("NAMES", options_.names, "Hosts or people")->required();
  revoke.add_option("--role", options_.revoked_role, "Revoke only the certificates with this role")
      ->check(CLI::IsMember({kNodeRole, kOperatorRole, kViewerRole}));
  CLI::App& enroll =
      AddCommand(app_, "enroll", "Install or upgrade the agent on hosts, over SSH", RunEnroll);
  enroll.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
  enroll
      .add_option("--agent", options_.agent,
                  "The program to install, if not the one beside gpuform")
      ->type_name("FILE");
  enroll
      .add_option("--days", options_.certificate.days, "How many days a new certificate is valid")
      ->check(CLI::Range(1, 7300))
      ->capture_default_str();
  enroll.add_flag("--take-over", options_.take_over,
                  "Also take hosts from another authority, and lock its operators out");
  CLI::App& unenroll = AddCommand(
      app_, "unenroll", "Remove the agent from hosts, and leave their stacks working", RunUnenroll);
  unenroll.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels")->required();
  for (CLI::App* command : {&revoke, &enroll, &unenroll}) {
    AddConnectionFlags(*command);
    AddYesFlag(*command);
  }
}

}  // namespace gpuform::controller
