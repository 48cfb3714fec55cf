#include "controller/rollout/health_poll.h"

#include <set>

#include "common/parallel.h"
#include "controller/rollout/health.h"
#include "controller/rollout/pools.h"

namespace gpuform::controller {
namespace {

bool IsInPool(const HostProgress& host) { return host.pool != 0; }

template <typename Predicate>
std::set<size_t> IndexesWhere(const Schedule& schedule, Predicate holds) {
  std::set<size_t> indexes;
  for (size_t i = 0; i < schedule.hosts.size(); ++i) {
    if (holds(schedule.hosts[i])) indexes.insert(indexes.end(), i);
  }
  return indexes;
}

class HealthPoll {
 public:
  HealthPoll(Scheduler& scheduler, int64_t now, const HealthQuery& query)
      : scheduler_(scheduler), now_(now), query_(query) {}

  std::set<size_t> Run(const std::set<size_t>& hosts) && {
    Ask(hosts);
    // An answer may change the decision, and so whom to ask. Each round can cost a time-out, so
    // each tries twice as many substitutes as the last.
    size_t substitutes = 1;
    while (Ask(HostsToConfirm(substitutes))) {
      substitutes = std::min(2 * substitutes, schedule_.hosts.size());
    }
    return std::move(asked_);
  }

 private:
  bool CanAsk(size_t index) const {
    return !asked_.contains(index) && CanBeAsked(schedule_.hosts[index]);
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
    for (size_t i = 0; i < indexes.size(); ++i) scheduler_.SetHealth(indexes[i], answers[i]);
    asked_.insert(indexes.begin(), indexes.end());
    return !indexes.empty();
  }

  // The hosts that the next decision takes out of service. For each, also up to `max_substitutes`
  // replicas that could serve in its place, unless one has said so already.
  std::set<size_t> HostsToConfirm(size_t max_substitutes) const {
    const Decision decision = scheduler_.Decide(now_);
    std::set<size_t> taken;
    for (const size_t index : decision.start) {
      const HostProgress& host = schedule_.hosts[index];
      const bool is_taken = host.IsBeingDisrupted() && !decision.before.at(index).IsMoving();
      if (is_taken && IsInPool(host)) taken.insert(index);
    }
    scheduler_.Undo(decision);
    if (decision.gives_up_on_budget) {
      return IndexesWhere(schedule_, [&](const HostProgress& host) {
        return IsInPool(host) || host.health != Health::kServing;
      });
    }
    const auto is_confirmed = [&](const Pools::HostIndexes& replica) {
      return !Any(replica, [&](size_t index) { return CanAsk(index); });
    };
    const Pools& pools = scheduler_.pools();
    std::set<size_t> wanted;
    for (const size_t index : taken) {
      wanted.insert(pools.ReplicaOf(index).begin(), pools.ReplicaOf(index).end());
      auto substitutes = pools.SubstitutesFor(index, max_substitutes + taken.size());
      std::erase_if(substitutes, [&](const auto& replica) {
        return Any(replica, [&](size_t host) { return taken.contains(host); });
      });
      if (Any(substitutes, is_confirmed)) continue;
      substitutes.resize(std::min(substitutes.size(), max_substitutes));
      for (const auto& replica : substitutes) wanted.insert(replica.begin(), replica.end());
    }
    return wanted;
  }

  Scheduler& scheduler_;
  const Schedule& schedule_ = scheduler_.schedule();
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

bool CountsDownHosts(const Schedule& schedule) {
  return std::ranges::any_of(schedule.budgets, &Budget::counts_down_hosts);
}

bool DependsOnHealth(const Schedule& schedule) {
  return CountsDownHosts(schedule) || AnyHost(schedule, IsInPool);
}

std::set<size_t> HostsToAskFirst(const Schedule& schedule) {
  return IndexesWhere(schedule, [all = CountsDownHosts(schedule)](const HostProgress& host) {
    return all || (IsInPool(host) && host.IsDisruptive() && host.IsWaiting());
  });
}

std::set<size_t> PollHealth(Scheduler& scheduler, const std::set<size_t>& hosts, int64_t now,
                            const HealthQuery& query) {
  return HealthPoll(scheduler, now, query).Run(hosts);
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
  Scheduler scheduler(schedule);
  PollHealth(scheduler, HostsToAskFirst(schedule), Now(), [&](size_t index) {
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
