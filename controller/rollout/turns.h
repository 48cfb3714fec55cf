// The words in which the scheduler's parts speak of hosts.
#pragma once

#include <vector>

#include "common/text.h"
#include "gpuform/internal/rollout.pb.h"

namespace gpuform::controller {

using rollout::Schedule;
using rollout::Turn;

// Hosts that move together. One that stands alone is a replica of one.
using Replica = std::vector<Turn*>;
// In the order of their first hosts. Bystanders are in none.
std::vector<Replica> ReplicasOf(Schedule& schedule);

inline bool IsIdle(const Turn& turn) { return turn.step() == Turn::IDLE; }
// Its turn has not come.
inline bool IsWaiting(const Turn& turn) {
  return turn.phase() == Turn::STAGING || turn.phase() == Turn::QUEUED;
}
// Its turn has come, and it is not back in service.
inline bool IsMoving(const Turn& turn) {
  return turn.phase() >= Turn::DRAINING && turn.phase() <= Turn::RETURNING;
}
inline bool HasDropped(const Turn& turn) {
  return turn.phase() == Turn::FAILED || turn.phase() == Turn::LEFT;
}
// Nothing more is to be done to it, unless the user asks.
inline bool IsSettled(const Turn& turn) {
  return turn.phase() == Turn::BYSTANDER || turn.phase() == Turn::DONE || HasDropped(turn);
}

// Whether it may be drained and switched now. One that must go back for a failure always may.
bool MayMove(const Schedule& schedule, const Turn& turn);

// Whether a switch that was stored as begun, but never reached its node, is still to be made.
inline bool IsSwitchWanted(const Schedule& schedule, const Turn& turn) {
  return turn.back() || schedule.goal() == Schedule::FORWARD;
}

// Notes that it serves nothing, or everything.
void SetDown(Turn& turn, bool down);

void Enter(Turn& turn, Turn::Phase phase, int64_t now, const std::string& why = "");
// Puts it back in line, with no place in a wave.
void Requeue(Turn& turn, Turn::Phase phase, int64_t now);
void Await(Turn& turn, Turn::Wait wait, const std::string& why, int64_t now);

template <typename Predicate>
Strings HostsWhere(const Schedule& schedule, Predicate holds) {
  Strings names;
  for (const Turn& turn : schedule.turns()) {
    if (holds(turn)) names.push_back(turn.host());
  }
  return names;
}

}  // namespace gpuform::controller
