#include "controller/rollout/survey.h"

#include <set>

#include "common/parallel.h"
#include "controller/rollout/pools.h"

namespace gpuform::controller {
namespace {

bool CountsDown(const Schedule& schedule) {
  return Any(schedule.budgets(), [](const auto& budget) { return budget.counts_down(); });
}

class HostSurvey {
 public:
  HostSurvey(Schedule& schedule, int64_t now, const AskHealth& ask)
      : schedule_(schedule), now_(now), ask_(ask) {}

  void Run(bool first) {
    const bool everyone = CountsDown(schedule_);
    Ask(TurnsWhere([&](const Turn& turn) {
      return everyone || (first && turn.pool() != 0 && turn.disruptive() && IsWaiting(turn));
    }));
    // An answer may change the decision. Each host that does not answer costs a time-out, so every
    // round tries twice as many replicas.
    size_t replicas = 1;
    while (Ask(Unconfirmed(replicas)))
      replicas = std::min<size_t>(2 * replicas, schedule_.turns_size());
  }

 private:
  template <typename Predicate>
  std::set<int> TurnsWhere(Predicate holds) const {
    std::set<int> indexes;
    for (int i = 0; i < schedule_.turns_size(); ++i) {
      if (holds(schedule_.turns(i))) indexes.insert(i);
    }
    return indexes;
  }

  // A host cannot be asked during a step, so its last answer stands.
  bool CanAsk(int index) const {
    const Turn& turn = schedule_.turns(index);
    return !asked_.contains(index) && IsIdle(turn) && !IsMoving(turn);
  }

  // Returns whether any of them was left to ask.
  bool Ask(const std::set<int>& wanted) {
    std::vector<int> indexes;
    for (const int index : wanted) {
      if (CanAsk(index)) indexes.push_back(index);
    }
    std::vector<HostHealth> answers(indexes.size());
    InParallel(indexes.size(), schedule_.hosts_at_once(),
               [&](size_t i) { answers[i] = ask_(indexes[i]); });
    for (size_t i = 0; i < indexes.size(); ++i) {
      const HostHealth::State state = answers[i].state;
      Turn& turn = *schedule_.mutable_turns(indexes[i]);
      turn.set_down(state != HostHealth::kServes && state != HostHealth::kUnknown);
      turn.set_serves_in_part(state == HostHealth::kServesInPart);
      turn.set_unknown(state == HostHealth::kUnknown || state == HostHealth::kBusy);
      asked_.insert(indexes[i]);
    }
    return !indexes.empty();
  }

  // The hosts that the next decision takes, and up to `most` replicas that could serve in the place
  // of each, unless one has said so already.
  std::set<int> Unconfirmed(size_t most) const {
    const Decision decision = Decide(schedule_, now_);
    if (GivesUpForRoom(schedule_, decision))
      return TurnsWhere([](const Turn& turn) { return turn.pool() != 0; });
    const Pools pools(schedule_);
    const auto goes = [&](int index) {
      const Turn& next = decision.next.turns(index);
      return next.disruptive() && IsMoving(next) && !IsMoving(schedule_.turns(index));
    };
    const auto is_confirmed = [&](const std::vector<int>& replica) {
      return !Any(replica, [&](int index) { return CanAsk(index); });
    };
    std::set<int> wanted;
    for (const int index : decision.start) {
      const Turn& turn = schedule_.turns(index);
      if (turn.pool() == 0 || !goes(index)) continue;
      wanted.insert(pools.ReplicaOf(turn).begin(), pools.ReplicaOf(turn).end());
      std::vector<std::vector<int>> stand_ins = pools.StandInsFor(turn);
      std::erase_if(stand_ins, [&](const auto& replica) { return Any(replica, goes); });
      if (Any(stand_ins, is_confirmed)) continue;
      stand_ins.resize(std::min(stand_ins.size(), most));
      for (const auto& replica : stand_ins) wanted.insert(replica.begin(), replica.end());
    }
    return wanted;
  }

  Schedule& schedule_;
  const int64_t now_;
  const AskHealth& ask_;
  std::set<int> asked_;
};

HostHealth CheckHealth(AgentClient& agent, const rollout::Member& member) {
  const auto status = agent.Check(false);
  return status.ok() ? JudgeHealth(*status, member, agent) : HealthAfterError(status.status());
}

}  // namespace

bool DependsOnHealth(const Schedule& schedule) {
  return CountsDown(schedule) ||
         Any(schedule.turns(), [](const Turn& turn) { return turn.pool() != 0; });
}

bool GivesUpForRoom(const Schedule& before, const Decision& decision) {
  const Schedule& next = decision.next;
  const bool stops = before.mode() == Schedule::RUNNING && next.mode() == Schedule::STOPPED;
  const auto lacks_room = [](const Turn& turn) { return turn.wait() == Turn::FOR_BUDGET; };
  return decision.over && (stops || Any(next.turns(), lacks_room));
}

void SurveyHosts(Schedule& schedule, bool first, int64_t now, const AskHealth& ask) {
  HostSurvey(schedule, now, ask).Run(first);
}

Schedule SurveyedSchedule(const Rollout& rollout, const Fleet& fleet) {
  Schedule schedule = rollout.schedule;
  const bool disrupts = Any(schedule.turns(), [](const Turn& turn) { return turn.disruptive(); });
  if (!disrupts || !DependsOnHealth(schedule)) return schedule;
  for (Turn& turn : *schedule.mutable_turns()) {
    if (turn.phase() == Turn::STAGING) turn.set_phase(Turn::QUEUED);
  }
  SurveyHosts(schedule, true, Now(), [&](int index) -> HostHealth {
    const rollout::Member& member = rollout.members[index];
    if (member.selected()) {
      const Fleet::Member& planned = fleet.members()[index];
      if (planned.agent) return CheckHealth(*planned.agent, member);
      if (planned.report.state() == v1::Report::UNREACHABLE) return {HostHealth::kDown};
    }
    const auto agent = fleet.connector()(HostAt(member.address()));
    return agent.ok() ? CheckHealth(**agent, member) : HealthAfterError(agent.status());
  });
  return schedule;
}

}  // namespace gpuform::controller
