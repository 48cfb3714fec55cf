#include "controller/rollout/draft.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "common/sha256.h"
#include "controller/playbook/rollout_section.h"

namespace gpuform::controller {
namespace {

using rollout::Policy;

// Hosts with the same request share one stored copy, so its maps must be written in order.
std::string HashOf(const v1::PlanRequest& request) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    request.SerializeToCodedStream(&coded);
  }
  return Sha256Of(bytes);
}

std::string KindOf(const v1::Kind& kind) {
  Strings parts = {kind.gpu_model(), kind.driver().empty() ? "" : "driver " + kind.driver(),
                   kind.os()};
  std::erase(parts, "");
  return Join(parts);
}

std::optional<std::string> LabelOf(const Host& host, const std::string& label) {
  const auto found = host.labels.find(label);
  if (found == host.labels.end() || found->second.empty()) return std::nullopt;
  return Printable(found->second);
}

void AddBudget(Schedule& schedule, const std::string& name, uint32_t most, bool counts_down,
               const std::vector<int>& turns) {
  if (turns.empty()) return;
  for (const int index : turns) schedule.mutable_turns(index)->add_budgets(schedule.budgets_size());
  rollout::Budget& budget = *schedule.add_budgets();
  budget.set_name(name);
  budget.set_most(most);
  budget.set_counts_down(counts_down);
}

class Drafter {
 public:
  Drafter(const Fleet& fleet, const Terms& terms) : terms_(terms) {
    rollout_.order = terms.order;
    schedule_.set_hosts_at_once(fleet.options().hosts_at_once);
    for (const Fleet::Member& member : fleet.members()) AddSelected(member);
  }

  Rollout Draft() && {
    for (const Policy& policy : terms_.policies) Obey(policy);
    if (terms_.max_unavailable) ReplaceBudgets(schedule_, *terms_.max_unavailable);
    if (terms_.order.verb() == kApplyVerb) {
      const Policy& policy = terms_.policies.front();
      schedule_.set_canaries(policy.canary());
      schedule_.set_soak_seconds(policy.soak_seconds());
      schedule_.set_max_failures(policy.max_failures());
      schedule_.set_undoes(true);
      if (policy.wave().number() != 0) schedule_.set_wave_size(ShareOf(policy.wave(), selected_));
    }
    return std::move(rollout_);
  }

 private:
  Turn& Add(const Host& host) {
    places_[host.name] = schedule_.turns_size();
    hosts_.push_back(&host);
    *rollout_.members.emplace_back().mutable_address() = AddressOf(host);
    Turn& turn = *schedule_.add_turns();
    turn.set_host(host.name);
    turn.set_has_drain(!host.drain.before.empty() || !host.drain.after.empty());
    turn.set_since(Now());
    return turn;
  }

  void AddSelected(const Fleet::Member& planned) {
    ++selected_;
    Turn& turn = Add(planned.host);
    rollout::Member& member = rollout_.members.back();
    const v1::Report& report = planned.report;
    member.set_selected(true);
    *member.mutable_report() = report;
    Strings units;
    for (const v1::Service& service : planned.request.stack().services())
      units.push_back(service.unit());
    if (units.empty())
      units.assign(report.plan().restarts().begin(), report.plan().restarts().end());
    member.mutable_units()->Assign(units.begin(), units.end());
    if (!planned.Changes()) return;

    turn.set_phase(Turn::STAGING);
    turn.set_kind(KindOf(report.kind()));
    const bool restarts = !report.plan().restarts().empty();
    turn.set_trivial(!restarts && !Any(report.changes(), [](const v1::Change& change) {
      return change.resource() != "stack";
    }));
    turn.set_disruptive(restarts || (turn.has_drain() && !turn.trivial()));
    member.set_request(HashOf(planned.request));
    rollout_.requests.emplace(member.request(), planned.request);
    *member.mutable_agreed() = report.plan();
    member.set_from_generation(report.generation());
  }

  // The turns of the policy's hosts. Those outside the command get one if their health matters.
  std::vector<int> TurnsOf(const Policy& policy) {
    const std::set<std::string> names(policy.hosts().begin(), policy.hosts().end());
    bool needs_others = terms_.max_unavailable || policy.max_unavailable().number() != 0 ||
                        !policy.max_unavailable_per().empty();
    for (const Turn& turn : schedule_.turns())
      needs_others |= turn.disruptive() && names.contains(turn.host());
    std::vector<int> turns;
    for (const Host& host : terms_.hosts) {
      if (!names.contains(host.name)) continue;
      if (!places_.contains(host.name) && needs_others) Add(host);
      if (places_.contains(host.name)) turns.push_back(places_[host.name]);
    }
    return turns;
  }

  // A host that has no plan is taken to serve what the first one with a plan does.
  void GuessUnits(const std::vector<int>& turns) {
    const auto known = std::ranges::find_if(
        turns, [&](int index) { return !rollout_.members[index].units().empty(); });
    if (known == turns.end()) return;
    for (const int index : turns) {
      rollout::Member& member = rollout_.members[index];
      if (member.units().empty() && member.request().empty())
        *member.mutable_units() = rollout_.members[*known].units();
    }
  }

  void AddPool(const std::vector<int>& turns) {
    const auto disrupts = [&](int index) { return schedule_.turns(index).disruptive(); };
    if (turns.size() < 2 || !Any(turns, disrupts)) return;
    ++pools_;
    for (const int index : turns) schedule_.mutable_turns(index)->set_pool(pools_);
  }

  void Obey(const Policy& policy) {
    const std::vector<int> turns = TurnsOf(policy);
    GuessUnits(turns);
    AddPool(turns);
    std::vector<int> unbounded;
    std::vector<int> selected;
    for (const Policy::LabelBudget& budget : policy.max_unavailable_per()) Obey(budget, turns);
    for (const int index : turns) {
      Turn& turn = *schedule_.mutable_turns(index);
      if (const auto replica = LabelOf(*hosts_[index], policy.replica_label()))
        turn.set_replica(Format("{}={}", policy.replica_label(), *replica));
      if (turn.budgets().empty()) unbounded.push_back(index);
      if (rollout_.members[index].selected()) selected.push_back(index);
    }
    const rollout::Share& most = policy.max_unavailable();
    if (most.number() == 0) return AddBudget(schedule_, "max_unavailable", 1, false, unbounded);
    AddBudget(schedule_, "max_unavailable", ShareOf(most, turns.size()), true, turns);
    if (ShareOf(most, selected.size()) < ShareOf(most, turns.size())) {
      AddBudget(schedule_, "max_unavailable for the selected hosts", ShareOf(most, selected.size()),
                false, selected);
    }
  }

  void Obey(const Policy::LabelBudget& budget, const std::vector<int>& turns) {
    std::map<std::string, std::vector<int>> by_value;
    for (const int index : turns) {
      const auto value = LabelOf(*hosts_[index], budget.label());
      if (value && (!budget.has_value() || *value == budget.value()))
        by_value[*value].push_back(index);
    }
    for (const auto& [value, members] : by_value) {
      AddBudget(schedule_, Format("max_unavailable for {}={}", budget.label(), value),
                ShareOf(budget.most(), members.size()), true, members);
    }
  }

  const Terms& terms_;
  Rollout rollout_;
  Schedule& schedule_ = rollout_.schedule;
  // One for each turn.
  std::vector<const Host*> hosts_;
  std::map<std::string, int> places_;
  size_t selected_ = 0;
  uint32_t pools_ = 0;
};

Status CheckRoom(const Schedule& schedule, const Replica& replica) {
  std::map<int, uint32_t> needed;
  for (const Turn* turn : replica) {
    for (const uint32_t index : turn->budgets()) {
      if (turn->disruptive()) ++needed[static_cast<int>(index)];
    }
  }
  for (const auto& [index, hosts] : needed) {
    const rollout::Budget& budget = schedule.budgets(index);
    if (!budget.counts_down() || hosts <= budget.most()) continue;
    return Refused("the {} of {} move together, but {} is {}", Count(hosts, "host"),
                   replica[0]->replica(), budget.name(), budget.most())
        .Id("rollout.budget")
        .Fix("Raise it in the playbook, or add --max-unavailable {}.", hosts);
  }
  return OkStatus();
}

}  // namespace

Rollout DraftRollout(const Fleet& fleet, const Terms& terms) {
  return Drafter(fleet, terms).Draft();
}

void DeclineBrokenReplicas(Fleet& fleet, const Terms& terms) {
  if (terms.order.verb() != kApplyVerb || terms.policies.front().replica_label().empty()) return;
  const Policy& policy = terms.policies.front();
  std::map<std::string, Fleet::Member*> selected;
  for (Fleet::Member& member : fleet.members()) selected[member.host.name] = &member;
  std::map<std::string, Status> verdicts;
  const std::set<std::string> names(policy.hosts().begin(), policy.hosts().end());
  for (const Host& host : terms.hosts) {
    const auto value = LabelOf(host, policy.replica_label());
    const bool chosen = selected.contains(host.name);
    if (!value || !names.contains(host.name) || (chosen && selected[host.name]->agent)) continue;
    const std::string replica = Format("{}={}", policy.replica_label(), *value);
    verdicts[replica].Update(
        Refused("it moves only together with {}, which {}", host.name,
                chosen ? "cannot be changed" : "--limit leaves out")
            .Id("rollout.replica")
            .Fix("{}", chosen ? "Mend that host first." : "Use --limit " + replica + "."));
  }
  Rollout rollout = DraftRollout(fleet, terms);
  for (const Replica& replica : ReplicasOf(rollout.schedule)) {
    if (!Any(replica, [](const Turn* turn) { return !turn->trivial(); })) continue;
    Status verdict = verdicts[replica[0]->replica()];
    verdict.Update(CheckRoom(rollout.schedule, replica));
    if (verdict.ok()) continue;
    for (const Turn* turn : replica) fleet.Decline(*selected[turn->host()], verdict);
  }
}

void ReplaceBudgets(Schedule& schedule, const rollout::Share& most) {
  schedule.clear_budgets();
  std::vector<int> all;
  for (Turn& turn : *schedule.mutable_turns()) {
    turn.clear_budgets();
    turn.clear_pool();
    all.push_back(static_cast<int>(all.size()));
  }
  AddBudget(schedule, "--max-unavailable", ShareOf(most, all.size()), true, all);
}

}  // namespace gpuform::controller
