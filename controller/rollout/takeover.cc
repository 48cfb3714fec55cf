#include "controller/rollout/takeover.h"

#include <thread>

#include "controller/rollout/escort.h"

namespace gpuform::controller {
namespace {

// The old rollout's turns that are the fleet's too, as (its index, the fleet's).
std::vector<std::pair<int, int>> Shared(const Rollout& old, const Fleet& fleet,
                                        const rollout::Order& order) {
  std::vector<std::pair<int, int>> shared;
  if (old.order.local() != order.local()) return shared;
  std::map<std::string, int> places;
  for (const Fleet::Member& member : fleet.members())
    places.emplace(member.host.name, static_cast<int>(places.size()));
  for (int i = 0; i < old.schedule.turns_size(); ++i) {
    const Turn& turn = old.schedule.turns(i);
    const bool had = (turn.phase() != Turn::BYSTANDER && !turn.skipped()) || turn.drained();
    if (had && places.contains(turn.host())) shared.emplace_back(i, places[turn.host()]);
  }
  return shared;
}

Status Hold(const Rollout& old, const rollout::Order& order, const RolloutStore& store) {
  if (store.IsLive(old.id)) {
    return Refused("the node is in rollout {}, which {} began at {}", old.id, old.order.actor(),
                   old.order.started_at())
        .Id("node.busy")
        .Fix("Add --wait, or run `gpuform rollout pause {}` or `abort` first.", old.id);
  }
  if (old.schedule.mode() != Schedule::PAUSED || !old.schedule.holds() ||
      order.verb() != kApplyVerb) {
    return OkStatus();
  }
  return Refused("rollout {} holds it, since {}", old.id, old.schedule.reason())
      .Id("rollout.held")
      .Fix("Run `gpuform rollout resume {0}` or `gpuform rollout abort {0}` first.", old.id);
}

// Ends a turn that its controller left in the middle, by what the node has said since.
Status SettleSwitch(Rollout& old, int index, const v1::Report& seen, RolloutStore& store) {
  Turn& turn = *old.schedule.mutable_turns(index);
  if (turn.phase() != Turn::DRAINING && turn.phase() != Turn::SWITCHING) return OkStatus();
  const bool made = turn.begun() && seen.last_change().id() == old.ChangeId(index);
  turn.set_lost(false);
  if (!made) {
    turn.set_begun(false);
    Requeue(turn, Turn::QUEUED, Now());
    return OkStatus();
  }
  v1::Report report;
  report.set_generation(seen.generation());
  report.set_playbook(seen.playbook());
  report.set_state(v1::Report::PENDING);
  *report.mutable_last_change() = seen.last_change();
  report = WithLastChange(report);
  turn.set_step(Turn::SWITCH);
  if (!turn.back()) turn.set_failed(false);
  EndStep(old.schedule, index, ResultOfSwitch(report), Now());
  if (turn.back() && !turn.changed()) report.set_outcome(v1::Report::ROLLED_BACK);
  if (!turn.back()) old.members[index].set_to_generation(seen.generation());
  *old.members[index].mutable_report() = report;
  return store.Record(old.ChangeId(index), old.EntryFor(index, old.order.actor()));
}

void InheritDrain(Turn& from, const rollout::Member& old, Turn& to, rollout::Member& member) {
  if (!from.drained()) return;
  from.set_drained(false);
  to.set_drained(true);
  to.set_suspect(true);
  // It is returned by the command that goes with the one that drained it.
  if (!to.has_drain()) *member.mutable_address()->mutable_after() = old.address().after();
}

}  // namespace

Status DeclineHeld(Fleet& fleet, const rollout::Order& order, RolloutStore& store) {
  ASSIGN_OR_RETURN(const std::vector<Rollout> rollouts, store.LoadOpen());
  for (const Rollout& old : rollouts) {
    const Status held = Hold(old, order, store);
    if (held.ok()) continue;
    for (const auto& [index, place] : Shared(old, fleet, order)) {
      if (Fleet::Member& member = fleet.members()[place]; member.Changes())
        fleet.Decline(member, held);
    }
  }
  return OkStatus();
}

Status AwaitLiveRollouts(const Fleet& fleet, const rollout::Order& order, RolloutStore& store) {
  ASSIGN_OR_RETURN(const std::vector<Rollout> rollouts, store.LoadOpen());
  for (const Rollout& old : rollouts) {
    const auto changes = [&](const auto& both) { return fleet.members()[both.second].Changes(); };
    if (!Any(Shared(old, fleet, order), changes)) continue;
    while (store.IsLive(old.id)) std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  return OkStatus();
}

Status TakeOver(const Fleet& fleet, Rollout& rollout, RolloutStore& store) {
  ASSIGN_OR_RETURN(std::vector<Rollout> rollouts, store.LoadOpen());
  for (Rollout& old : rollouts) {
    if (!Hold(old, rollout.order, store).ok()) continue;
    Revive(old.schedule);
    const bool replaces = rollout.order.verb() == kApplyVerb || old.order.verb() != kApplyVerb;
    const std::string why =
        Format("a later {} by {} has taken over", rollout.order.verb(), rollout.order.actor());
    std::vector<int> taken;
    for (const auto& [index, place] : Shared(old, fleet, rollout.order)) {
      const Fleet::Member& member = fleet.members()[place];
      if (!member.agent && member.report.outcome() != v1::Report::CHANGED) continue;
      Turn& turn = *old.schedule.mutable_turns(index);
      RETURN_IF_ERROR(SettleSwitch(old, index, member.report, store));
      InheritDrain(turn, old.members[index], *rollout.schedule.mutable_turns(place),
                   rollout.members[place]);
      if (!replaces && rollout.order.verb() == "rollback" && turn.changed() && member.Changes()) {
        // It no longer counts as changed, or as a canary that has passed.
        turn.set_changed(false);
        Requeue(turn, Turn::QUEUED, Now());
        Skip(turn, why, Now());
      } else if (replaces && (turn.phase() != Turn::DONE || member.Changes())) {
        // One that stays as the old rollout left it can still be rolled back with that.
        Skip(turn, why, Now());
      }
      taken.push_back(index);
    }
    if (taken.empty()) continue;
    if (replaces && old.IsUnfinished() &&
        std::all_of(old.schedule.turns().begin(), old.schedule.turns().end(), IsSettled)) {
      old.schedule.set_mode(Schedule::SUPERSEDED);
      old.schedule.set_reason(why);
    }
    RETURN_IF_ERROR(store.Save(old, taken));
  }
  return OkStatus();
}

}  // namespace gpuform::controller
