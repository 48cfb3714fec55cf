#include "controller/rollout/health_poll.h"

#include <set>

#include "common/parallel.h"
#include "controller/rollout/health.h"
#include "controller/rollout/pools.h"

namespace gpuform::controller {
namespace {

bool AnyBudgetCountsDownHosts(const Schedule& schedule) {
  return std::ranges::any_of(schedule.budgets, &Budget::counts_down_hosts);
}

bool IsInPool(const HostProgress& host) { return host.pool != 0; }

class HealthPoll {
 public:
  HealthPoll(Schedule& schedule, int64_t now, const HealthQuery& query)
      : schedule_(schedule), now_(now), query_(query) {}

  void Run(bool first) {
    const bool everyone = AnyBudgetCountsDownHosts(schedule_);
    Ask(IndexesWhere([&](const HostProgress& host) {
      return everyone || (first && IsInPool(host) && host.IsDisruptive() && host.IsWaiting());
    }));
    // An answer may change the decision, and so whom to ask. Each round can cost a time-out, so
    // each tries twice as many substitutes as the last.
    size_t substitutes = 1;
    while (Ask(HostsToConfirm(substitutes))) {
      substitutes = std::min(2 * substitutes, schedule_.hosts.size());
    }
  }

 private:
  template <typename Predicate>
  std::set<size_t> IndexesWhere(Predicate holds) const {
    std::set<size_t> indexes;
    for (size_t i = 0; i < schedule_.hosts.size(); ++i) {
      if (holds(schedule_.hosts[i])) indexes.insert(i);
    }
    return indexes;
  }

  // A host cannot be asked during a step or its turn, so its last answer stands.
  bool CanAsk(size_t index) const {
    const HostProgress& host = schedule_.hosts[index];
    return !asked_.contains(index) && host.IsIdle() && !host.IsMoving();
  }

  // Returns whether any of them was left to ask.
  bool Ask(const std::set<size_t>& wanted) {
    std::vector<size_t> indexes;
    for (const size_t index : wanted) {
      if (CanAsk(index)) indexes.push_back(index);
    }
    std::vector<Health> answers(indexes.size());
    InParallel(indexes.size(), schedule_.hosts_at_once,
               [&](size_t i) { answers[i] = query_(indexes[i]); });
    for (size_t i = 0; i < indexes.size(); ++i) schedule_.hosts[indexes[i]].health = answers[i];
    asked_.insert(indexes.begin(), indexes.end());
    return !indexes.empty();
  }

  // The hosts that the next decision takes out of service. For each, also up to `max_substitutes`
  // replicas that could serve in its place, unless one has said so already.
  std::set<size_t> HostsToConfirm(size_t max_substitutes) const {
    const Decision decision = Decide(schedule_, now_);
    if (GivesUpOnBudget(schedule_, decision)) return IndexesWhere(IsInPool);
    const Pools pools(schedule_);
    const auto is_taken = [&](size_t index) {
      return decision.next.hosts[index].IsBeingDisrupted() && !schedule_.hosts[index].IsMoving();
    };
    const auto is_confirmed = [&](const Pools::HostIndexes& replica) {
      return !Any(replica, [&](size_t index) { return CanAsk(index); });
    };
    std::set<size_t> wanted;
    for (const size_t index : decision.start) {
      const HostProgress& host = schedule_.hosts[index];
      if (!IsInPool(host) || !is_taken(index)) continue;
      wanted.insert(pools.ReplicaOf(host).begin(), pools.ReplicaOf(host).end());
      std::vector<Pools::HostIndexes> substitutes = pools.SubstitutesFor(host);
      std::erase_if(substitutes, [&](const auto& replica) { return Any(replica, is_taken); });
      if (Any(substitutes, is_confirmed)) continue;
      substitutes.resize(std::min(substitutes.size(), max_substitutes));
      for (const auto& replica : substitutes) wanted.insert(replica.begin(), replica.end());
    }
    return wanted;
  }

  Schedule& schedule_;
  const int64_t now_;
  const HealthQuery& query_;
  std::set<size_t> asked_;
};

Health QueryAgent(AgentClient& agent, const rollout::Member& member, const v1::RecordsMark& own) {
  const auto status = agent.Check(/*anew=*/false);
  if (!status.ok()) return HealthFromError(status.status()).state;
  if (const auto taken = ReservedElsewhere(*status, own)) return taken->state;
  return HealthFromStatus(*status, member, agent).state;
}

}  // namespace

bool DependsOnHealth(const Schedule& schedule) {
  return AnyBudgetCountsDownHosts(schedule) || AnyHost(schedule, IsInPool);
}

bool GivesUpOnBudget(const Schedule& before, const Decision& decision) {
  const bool stops = before.IsRunning() && decision.next.mode == Schedule::Mode::kStopped;
  const auto lacks_room = [](const HostProgress& host) { return host.wait == WaitReason::kBudget; };
  return decision.over && (stops || AnyHost(decision.next, lacks_room));
}

void PollHealth(Schedule& schedule, bool first, int64_t now, const HealthQuery& query) {
  HealthPoll(schedule, now, query).Run(first);
}

Schedule ScheduleWithCurrentHealth(const Rollout& rollout, const Fleet& fleet,
                                   const v1::RecordsMark& own) {
  Schedule schedule = rollout.schedule;
  if (!AnyHost(schedule, &HostProgress::IsDisruptive) || !DependsOnHealth(schedule)) {
    return schedule;
  }
  for (HostProgress& host : schedule.hosts) {
    if (host.phase == Phase::kStaging) host.phase = Phase::kQueued;
  }
  PollHealth(schedule, /*first=*/true, Now(), [&](size_t index) {
    const rollout::Member& member = rollout.members[index];
    // The fleet has already connected, or tried to, to the hosts that the command named.
    if (member.selected()) {
      const Fleet::Member& planned = fleet.members()[index];
      if (planned.active()) return QueryAgent(planned.client(), member, own);
      if (planned.report.state() == v1::Report::UNREACHABLE) return Health::kDown;
    }
    const auto agent = fleet.connector()(HostAt(member.address()));
    return agent.ok() ? QueryAgent(**agent, member, own) : HealthFromError(agent.status()).state;
  });
  return schedule;
}

}  // namespace gpuform::controller
