// The commands that set up certificates and agents.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"

namespace gpuform::controller {

void CommandLine::DeclareSetup() {
  Asks(Add(app_, "init", "Start a new fleet: its authority, a starter inventory and a playbook",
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

  CLI::App& revoke =
      Add(cert, "revoke", "End the trust in a name's certificates, and tell the nodes",
          RevokeCertificates);
  revoke.add_option("NAMES", options_.names, "Hosts or people")->required();
  revoke.add_option("--role", options_.revoked_role, "Only those with this role")
      ->check(CLI::IsMember({kNodeRole, kOperatorRole, kViewerRole}));
  CLI::App& enroll = Add(app_, "enroll", "Install or upgrade the agent on hosts, over SSH", Enroll);
  enroll.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
  enroll
      .add_option("--agent", options_.agent,
                  "The program to install, if not the one beside gpuform")
      ->type_name("FILE");
  enroll.add_option("--days", options_.certificate.days, "How long a new certificate is valid")
      ->check(CLI::Range(1, 7300))
      ->capture_default_str();
  enroll.add_flag("--take-over", options_.take_over,
                  "Also take hosts from another authority, and lock its operators out");
  CLI::App& unenroll = Add(app_, "unenroll",
                           "Remove the agent from hosts, and leave their stacks working", Unenroll);
  unenroll.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels")->required();
  for (CLI::App* command : {&revoke, &enroll, &unenroll}) {
    TakesHosts(*command);
    Asks(*command);
  }
}

}  // namespace gpuform::controller
