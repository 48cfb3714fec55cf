// Compares a host's installation of the agent with what it should be, and returns the steps that
// would make them match. It reads and changes nothing itself.
#pragma once

#include "controller/enroll/installation.h"
#include "controller/playbook/inventory.h"
#include "controller/ssh/agent_uploader.h"

namespace gpuform::controller {

enum class AgentGoal {
  // The host is to have this controller's agent, under its authority, on the inventory's port.
  kEnroll,
  // What the host had is to work again. Nothing is upgraded or taken over.
  kRepair,
  // The host is to have no agent. Its stack stays.
  kUnenroll,
};

// All that a plan is made from.
struct AgentFacts {
  Installation installed;
  // The node's key does not fit its certificate.
  bool wrong_key = false;
  // The daemon answers this controller over TLS, if only to say that it is too old. This is tried
  // only when enrolling.
  bool answers = false;
  // The daemon runs, but makes no handshake, or not with the certificate in its folder.
  bool hung = false;
  // The certificate that the daemon serves with, even if its files are gone. Unset if it answers.
  std::optional<Certificate> shown;

  // The controller's side: the fleet's authority if it knows one, and whether it can sign.
  std::optional<Certificate> authority;
  bool can_sign = false;
  // The user has agreed to take the host from another authority.
  bool may_take_over = false;
  Revocations revoked;
  // The program that would be installed, or why there is none for this host.
  StatusOr<AgentProgram> program = AgentProgram();
};

// A plan in words, as sentences with no full stop. Both lists are empty for a healthy agent, and
// for the repair of a host that never had one.
struct AgentNeeds {
  // Such as "start gpuform-agent.service".
  Strings steps;
  // What this controller cannot put right, and why.
  Strings left_to_user;
};

struct AgentPlan {
  // The agent that is there answers, so it is the one to fall back to.
  bool old_agent_works = false;
  bool install_program = false;
  // Deletes the program that hides an identical one from a package.
  bool use_package = false;
  bool write_unit = false;
  // The port to listen on. 0 leaves it as it is.
  int port = 0;
  bool new_certificate = false;
  // The host is taken from another authority, so that fleet's records no longer have it.
  bool leaves_fleet = false;
  bool send_revocations = false;
  bool enable = false;
  // Starts the daemon, or restarts it.
  bool start = false;
  // The steps take effect only if systemd is reloaded.
  bool must_reload = false;
  AgentNeeds needs;
};

// Fails if the goal cannot be reached on this host, or not without the user's consent.
StatusOr<AgentPlan> PlanAgent(const Host& host, const AgentFacts& facts, AgentGoal goal);

}  // namespace gpuform::controller
