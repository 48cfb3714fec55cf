#include "controller/rollout/pools.h"

namespace gpuform::controller {
namespace {

// A replica's name has a '=', so it is never a host's.
std::string_view ReplicaName(const Turn& turn) {
  return turn.replica().empty() ? turn.host() : turn.replica();
}

Serving ServingOf(const Turn& turn) {
  if (turn.drained() || (turn.disruptive() && IsMoving(turn))) return Serving::kNothing;
  if (!turn.down() || turn.unknown()) return Serving::kAll;
  return turn.serves_in_part() ? Serving::kPart : Serving::kNothing;
}

}  // namespace

Pools::Pools(const Schedule& schedule) : schedule_(schedule) {
  for (int i = 0; i < schedule.turns_size(); ++i) {
    const Turn& turn = schedule.turns(i);
    if (turn.pool() != 0) pools_[turn.pool()][ReplicaName(turn)].push_back(i);
  }
}

const std::vector<int>& Pools::ReplicaOf(const Turn& turn) const {
  return pools_.at(turn.pool()).at(ReplicaName(turn));
}

Serving Pools::AtMost(const std::vector<int>& replica) const {
  Serving worst = Serving::kAll;
  for (const int index : replica) worst = std::min(worst, ServingOf(schedule_.turns(index)));
  return worst;
}

Serving Pools::AtLeast(const std::vector<int>& replica) const {
  const bool unknown = Any(replica, [&](int index) { return schedule_.turns(index).unknown(); });
  return unknown ? Serving::kNothing : AtMost(replica);
}

bool Pools::IsLastToServe(const Turn& turn) const {
  // With no other replica, nothing could serve in its place however long the rollout waited.
  if (turn.pool() == 0 || pools_.at(turn.pool()).size() == 1) return false;
  const Serving own = AtMost(ReplicaOf(turn));
  return own != Serving::kNothing && !Any(pools_.at(turn.pool()), [&](const auto& other) {
           return other.first != ReplicaName(turn) && AtLeast(other.second) >= own;
         });
}

Strings Pools::OthersOutOfService(const Turn& turn) const {
  Strings hosts;
  for (const auto& [name, replica] : pools_.at(turn.pool())) {
    if (name == ReplicaName(turn)) continue;
    for (const int index : replica) {
      if (AtLeast({index}) != Serving::kAll) hosts.push_back(schedule_.turns(index).host());
    }
  }
  return hosts;
}

std::vector<std::vector<int>> Pools::StandInsFor(const Turn& turn) const {
  std::vector<std::vector<int>> stand_ins;
  const Serving own = AtMost(ReplicaOf(turn));
  if (own == Serving::kNothing) return stand_ins;
  for (const auto& [name, replica] : pools_.at(turn.pool())) {
    if (name != ReplicaName(turn) && AtLeast(replica) >= own) stand_ins.push_back(replica);
  }
  return stand_ins;
}

}  // namespace gpuform::controller
