#include "controller/rollout/census.h"

namespace gpuform::controller {
namespace {

std::set<std::string> KindsOf(const Replica& replica) {
  std::set<std::string> kinds;
  for (const HostProgress* host : replica) {
    if (host->impact != Impact::kRecordsOnly) kinds.insert(host->kind);
  }
  return kinds;
}

// Whether the host takes up room in `budget`, which must be one of its own.
bool UsesBudget(const HostProgress& host, const Budget& budget) {
  return host.IsBeingDisrupted() ||
         (budget.counts_down_hosts && (host.CountsAsDown() || host.IsDrained()));
}

template <typename Member>
void SetMembership(std::set<Member>& set, const Member& member, bool belongs) {
  if (belongs) {
    set.insert(member);
  } else {
    set.erase(member);
  }
}

// Keeps `total` in step with one host's part in it.
void SetCounted(size_t& total, bool& counted, bool counts) {
  if (std::exchange(counted, counts)) --total;
  if (counts) ++total;
}

template <typename Key>
void CountDown(std::map<Key, size_t>& counts, const Key& key) {
  if (--counts.at(key) == 0) counts.erase(key);
}

}  // namespace

bool FailsGoal(const Schedule& schedule, const HostProgress& host) {
  if (schedule.GoesForward()) return host.IsBlamed();
  return schedule.goal == Schedule::Goal::kRollBack && host.IsReversed() && host.IsBlamed();
}

Census::Census(Schedule& schedule)
    : schedule_(schedule),
      pools_(schedule),
      hosts_(schedule.hosts.size()),
      replica_of_(schedule.hosts.size()) {
  counts_.budget_users.resize(schedule.budgets.size());
  counts_.disrupted_by_others.resize(schedule.budgets.size());
  std::map<std::string_view, size_t> by_name;
  for (Replica& movers : ReplicasOf(schedule)) {
    if (!movers[0]->replica.empty()) by_name[movers[0]->replica] = replicas_.size();
    for (const HostProgress* host : movers) replica_of_[IndexOf(*host)] = replicas_.size();
    replicas_.push_back({.movers = std::move(movers)});
  }
  for (size_t i = 0; i < schedule.hosts.size(); ++i) {
    if (const HostProgress& host = schedule.hosts[i]; host.IsBystander()) {
      const auto named = by_name.find(host.replica);
      replica_of_[i] = named == by_name.end() ? replicas_.size() : named->second;
      if (named == by_name.end()) replicas_.emplace_back();
    }
    replicas_[replica_of_[i]].hosts.push_back(i);
  }
  for (size_t replica = 0; replica < replicas_.size(); ++replica) Recount(replica);
}

void Census::Recount(size_t replica) {
  for (const size_t host : HostsOf(replica)) RecountHost(host);
  if (MoversOf(replica).empty()) return;
  RecountBatch(replica);
  RecountFailure(replica);
  Requeue(replica);
}

void Census::RecountHost(size_t index) {
  const HostProgress& host = schedule_.hosts[index];
  CountedHost& counted = hosts_[index];
  pools_.Recount(index);
  for (const size_t budget : host.budgets) {
    const bool uses = UsesBudget(host, schedule_.budgets[budget]);
    SetMembership(counts_.budget_users[budget], index, uses);
    SetMembership(counts_.disrupted_by_others[budget], index, host.disrupted_by_another && !uses);
  }
  SetCounted(counts_.busy, counted.busy, !host.IsIdle());
  SetCounted(counts_.staging, counted.staging, host.step == Step::kStage);
  SetCounted(counts_.moving, counted.moving, host.IsMoving() && !host.IsLost());
  const bool may_stage =
      host.phase == Phase::kStaging && host.IsIdle() && !host.IsLost() && MayMove(schedule_, host);
  SetMembership(counts_.unstaged, {replica_of_[index], index}, may_stage);
  if (counted.wave != 0) CountDown(counts_.wave_sizes, counted.wave);
  counted.wave = host.batch.wave();
  if (counted.wave != 0) ++counts_.wave_sizes[counted.wave];
}

void Census::RecountBatch(size_t replica) {
  const Replica& movers = MoversOf(replica);
  const bool under_way = AnyHost(movers, [](const HostProgress& host) {
    return !host.IsSettled() && (!host.IsWaiting() || host.IsReversed());
  });
  const bool is_canary = AnyHost(movers, &HostProgress::IsCanary);
  const bool in_wave = AnyHost(movers, [](auto& host) { return host.batch.wave() != 0; });
  // A host that does not answer must not keep its wave open for ever.
  SetMembership(counts_.under_way_in_wave, replica,
                under_way && in_wave && !is_canary && !AnyHost(movers, &HostProgress::IsLost));

  CanaryState state = CanaryState::kNone;
  if (is_canary && under_way) {
    state = CanaryState::kRunning;
  } else if (is_canary && !AnyHost(movers, std::not_fn(InPhase(Phase::kDone)))) {
    state = CanaryState::kPassed;
  }
  const CanaryState was = std::exchange(replicas_[replica].canary, state);
  if (was == state) return;
  SetMembership(counts_.running_canaries, replica, state == CanaryState::kRunning);
  for (const std::string& kind : KindsOf(movers)) {
    if (was == CanaryState::kRunning) CountDown(counts_.running_canaries_by_kind, kind);
    if (was == CanaryState::kPassed) CountDown(counts_.passed_canaries_by_kind, kind);
    if (state == CanaryState::kRunning) ++counts_.running_canaries_by_kind[kind];
    if (state == CanaryState::kPassed) ++counts_.passed_canaries_by_kind[kind];
  }
}

// max_failures tolerates neither a failed canary nor a failed rollback.
void Census::RecountFailure(size_t replica) {
  const Replica& movers = MoversOf(replica);
  const bool failed = AnyHost(movers, [&](const auto& host) { return FailsGoal(schedule_, host); });
  const bool tolerable = schedule_.GoesForward() && !AnyHost(movers, &HostProgress::IsCanary);
  SetMembership(counts_.failed, replica, failed && tolerable);
  SetMembership(counts_.failed_intolerably, replica, failed && !tolerable);
}

void Census::Requeue(size_t replica) {
  for (const Queues::iterator queue : std::exchange(replicas_[replica].queued_in, {})) {
    queue->second.erase(replica);
    if (queue->second.empty()) queues_.erase(queue);
  }
  for (const bool reversed : {true, false}) {
    std::optional<Demand> demand = DemandOf(replica, reversed);
    if (!demand) continue;
    const Queues::iterator queue = queues_.try_emplace(*std::move(demand)).first;
    queue->second.insert(replica);
    replicas_[replica].queued_in.push_back(queue);
  }
}

Replica Census::WaitingHostsOf(size_t replica, bool reversed) const {
  Replica hosts = MoversOf(replica);
  std::erase_if(hosts, [&](const HostProgress* host) {
    return !host->IsWaiting() || host->IsReversed() != reversed || !MayMove(schedule_, *host);
  });
  return hosts;
}

std::optional<Demand> Census::DemandOf(size_t replica, bool reversed) const {
  const Replica waiting = WaitingHostsOf(replica, reversed);
  if (waiting.empty()) return std::nullopt;
  Demand demand = {.reversed = reversed,
                   .hosts = waiting.size(),
                   .kinds = KindsOf(waiting),
                   .pool = waiting[0]->pool,
                   .serves_at_most = pools_.ServesAtMost(IndexOf(*waiting[0])),
                   .serves_at_least = pools_.ServesAtLeast(IndexOf(*waiting[0]))};
  for (const HostProgress* host : MoversOf(replica)) {
    demand.ready &= host->IsIdle() && host->phase != Phase::kStaging &&
                    !(reversed && host->phase == Phase::kSwitching);
    demand.failed |= host->HasFailed();
  }
  for (const HostProgress* host : waiting) {
    demand.already_out_of_service |= host->CountsAsDown() || host->IsDrained();
    demand.disruptive |= host->IsDisruptive();
    for (const size_t budget : host->budgets) {
      if (host->IsDisruptive() && !UsesBudget(*host, schedule_.budgets[budget])) {
        ++demand.places[budget];
      }
    }
  }
  return demand;
}

}  // namespace gpuform::controller
