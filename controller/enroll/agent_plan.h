// Decides what a host's agent needs. It touches nothing.
#pragma once

#include "controller/enroll/agent_care.h"
#include "controller/enroll/installation.h"
#include "controller/ssh/agent_copies.h"

namespace gpuform::controller {

enum class Purpose {
  // The host is to have this controller's agent, under its authority, on the inventory's port.
  kEnroll,
  // What the host had is to work again. Nothing is upgraded or taken over.
  kRepair,
  kUnenroll,
};

struct AgentFacts {
  Installation installed;
  // Its key does not fit its certificate.
  bool wrong_key = false;
  // It answers this controller over TLS. Asked only when enrolling.
  bool answers = false;
  // It runs, but makes no handshake, or not with the certificate in its folder.
  bool hung = false;
  // The certificate that it serves with, which outlasts its files. Unset if it answers.
  std::optional<Certificate> shown;

  // The controller's side: the fleet's authority if it knows one, and whether it can sign.
  std::optional<Certificate> authority;
  bool can_sign = false;
  // The user has agreed to take the host from another authority.
  bool may_take_over = false;
  Revocations revoked;
  // What would be installed.
  StatusOr<AgentProgram> program = AgentProgram();
};

struct AgentPlan {
  // The agent that is there answers, so it is the one to fall back to.
  bool works = false;
  bool program = false;
  // Deletes the copy that hides the package's agent.
  bool yield = false;
  bool unit = false;
  // 0 leaves it as it is.
  int port = 0;
  bool certificate = false;
  bool revocations = false;
  bool enable = false;
  bool start = false;
  // The steps take effect only if systemd is reloaded.
  bool must_reload = false;
  AgentNeeds needs;
};

StatusOr<AgentPlan> PlanAgent(const Host& host, const AgentFacts& facts, Purpose purpose);

}  // namespace gpuform::controller
