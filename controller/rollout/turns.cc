#include "controller/rollout/turns.h"

#include <map>

namespace gpuform::controller {

std::vector<Replica> ReplicasOf(Schedule& schedule) {
  std::vector<Replica> replicas;
  std::map<std::string_view, size_t> places;
  for (Turn& turn : *schedule.mutable_turns()) {
    if (turn.phase() == Turn::BYSTANDER) continue;
    const size_t place = turn.replica().empty()
                             ? replicas.size()
                             : places.emplace(turn.replica(), replicas.size()).first->second;
    if (place == replicas.size()) replicas.emplace_back();
    replicas[place].push_back(&turn);
  }
  return replicas;
}

bool MayMove(const Schedule& schedule, const Turn& turn) {
  const bool running = schedule.mode() == Schedule::RUNNING;
  return turn.back() ? running || schedule.goal() != Schedule::REVERT
                     : running && schedule.goal() == Schedule::FORWARD;
}

void SetDown(Turn& turn, bool down) {
  turn.set_down(down);
  turn.set_serves_in_part(false);
  turn.set_unknown(false);
}

void Enter(Turn& turn, Turn::Phase phase, int64_t now, const std::string& why) {
  turn.set_phase(phase);
  turn.set_wait(Turn::NOTHING);
  turn.set_why(why);
  turn.set_since(now);
}

void Requeue(Turn& turn, Turn::Phase phase, int64_t now) {
  Enter(turn, phase, now);
  if (turn.back()) return;
  turn.set_canary(false);
  turn.set_wave(0);
}

void Await(Turn& turn, Turn::Wait wait, const std::string& why, int64_t now) {
  if (turn.wait() != wait) turn.set_since(now);
  turn.set_wait(wait);
  turn.set_why(why);
}

}  // namespace gpuform::controller
