// A change to many hosts that take turns, with all that is needed to go on with it.
#pragma once

#include <map>

#include "controller/playbook/inventory.h"
#include "controller/rollout/turns.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::controller {

inline constexpr char kApplyVerb[] = "apply";

struct Rollout {
  // From 1. 0 until it is stored.
  uint32_t id = 0;
  rollout::Order order;
  Schedule schedule;
  // One for each turn.
  std::vector<rollout::Member> members;
  // By Member.request. They may hold secrets.
  std::map<std::string, v1::PlanRequest> requests;

  bool IsUnfinished() const { return schedule.mode() < Schedule::ENDED; }
  // Neither paused, stopped nor ended. Its controller may have died all the same.
  bool IsRunning() const { return schedule.mode() == Schedule::RUNNING; }
  // The user has aborted it, with or without --rollback.
  bool WasAborted() const { return schedule.goal() != Schedule::FORWARD; }
  // It has a host to change, or a drained one to return to service.
  bool HasWork() const {
    return Any(schedule.turns(), [](auto& turn) { return IsWaiting(turn) || turn.drained(); });
  }
  // It is unfinished, or has left a host drained.
  bool IsOpen() const;
  // By which the node knows that turn's latest switch.
  std::string ChangeId(int index) const;
  // For the history, as that turn and its member now stand.
  rollout::Entry EntryFor(int index, const std::string& actor) const;
};

rollout::Address AddressOf(const Host& host);
Host HostAt(const rollout::Address& address);

// The summary of the first finding that fails it. Empty if there is none.
std::string FirstError(const v1::Report& report);

// Milliseconds since 1970.
int64_t Now();

}  // namespace gpuform::controller
