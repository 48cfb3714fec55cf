// The commands that watch and steer a stored rollout, and the history.
#include "controller/cli/carry_out.h"
#include "controller/cli/commands.h"
#include "controller/cli/workspace.h"
#include "controller/rollout/draft.h"
#include "controller/rollout/results.h"
#include "controller/rollout/runner.h"

namespace gpuform::controller {
namespace {

using Wish = RolloutStore::Wish;

constexpr std::chrono::milliseconds kPoll{100};

// A folder that cannot be written must not read as one with no rollouts.
StatusOr<RolloutStore> OpenStore() {
  ASSIGN_OR_RETURN(RolloutStore store, RolloutStore::Open(StateFolder()));
  RETURN_IF_ERROR(store.unsaved());
  return store;
}

// The open rollouts that the user most likely means: the live ones, else the unfinished ones.
StatusOr<std::vector<uint32_t>> Likeliest(RolloutStore& store, bool prefers_live) {
  ASSIGN_OR_RETURN(const std::vector<Rollout> open, store.LoadOpen());
  std::map<int, std::vector<uint32_t>> ranks;
  for (const Rollout& one : open)
    ranks[prefers_live && store.IsLive(one.id) ? 0 : one.IsUnfinished() ? 1 : 2].push_back(one.id);
  return ranks.empty() ? std::vector<uint32_t>() : ranks.begin()->second;
}

StatusOr<uint32_t> Choose(RolloutStore& store, const Options& options, bool prefers_live) {
  if (options.rollout.id) return *options.rollout.id;
  ASSIGN_OR_RETURN(const std::vector<uint32_t> ids, Likeliest(store, prefers_live));
  if (ids.size() == 1) return ids[0];
  if (ids.empty()) {
    return Invalid("no rollout is unfinished")
        .Id("rollout.none")
        .Fix("`gpuform rollout status` shows the last one.");
  }
  Strings names;
  for (const uint32_t id : ids) names.push_back(std::to_string(id));
  return Invalid("several rollouts are unfinished: {}", Join(names))
      .Fix("Give its number. `gpuform rollout status NUMBER` shows each.");
}

StatusOr<int> Show(uint32_t id, RolloutStore& store, const Console& console) {
  std::vector<uint32_t> others;
  ASSIGN_OR_RETURN(const std::vector<Rollout> open, store.LoadOpen(id));
  for (const Rollout& one : open) others.push_back(one.id);
  // In this order, one that has just ended is not shown as interrupted.
  const bool live = store.IsLive(id);
  ASSIGN_OR_RETURN(Rollout rollout, store.Load(id));
  if (!live) Revive(rollout.schedule);
  PrintRollout(&rollout, live, others, console);
  return 0;
}

// Nothing if it has a live controller.
StatusOr<std::optional<Rollout>> Seize(uint32_t id, RolloutStore& store) {
  std::optional<Rollout> rollout;
  RETURN_IF_ERROR(store.Atomically([&] {
    if (!store.Control(id)) return OkStatus();
    ASSIGN_OR_RETURN(rollout, store.Load(id));
    Revive(rollout->schedule);
    return store.SetWish(id, {});
  }));
  return rollout;
}

// Has the live controller take the wish. If there is none, or it ends first, this one takes over.
StatusOr<std::optional<Rollout>> WishOrSeize(uint32_t id, Wish::Kind kind, RolloutStore& store) {
  for (bool asked = false;; std::this_thread::sleep_for(kPoll)) {
    ASSIGN_OR_RETURN(const Wish wish, store.WishFor(id));
    if (asked && wish.kind == Wish::kNone) return std::optional<Rollout>();
    ASSIGN_OR_RETURN(auto rollout, Seize(id, store));
    if (rollout) return rollout;
    if (!std::exchange(asked, true)) RETURN_IF_ERROR(store.SetWish(id, {kind, Actor()}));
  }
}

Error HasEnded(uint32_t id) {
  return Refused("rollout {} has ended", id).Id("rollout.none").Fix("Apply the playbook again.");
}

// Reaches the hosts as the command that began it did.
Status GoOn(Rollout& rollout, RolloutStore& store, const Options& given, Console& console) {
  ASSIGN_OR_RETURN(const auto budget, BudgetFlag(given));
  if (budget) ReplaceBudgets(rollout.schedule, *budget);
  Options options = given;
  options.local = rollout.order.local();
  options.ssh.only = rollout.order.ssh();
  options.ssh.config = rollout.order.ssh_config();
  std::vector<Host> hosts;
  for (const rollout::Member& member : rollout.members) hosts.push_back(HostAt(member.address()));
  ASSIGN_OR_RETURN(
      const Fleet::Connector connect,
      MakeConnector(hosts, options, console,
                    rollout.order.verb() == "repair" ? Reach::kAnyWay : Reach::kAsAsked));
  const Cache cache(CacheFolder(), console.progress());
  return Runner(rollout, store, {}, {connect, cache, console.progress(), Actor()}).Run();
}

Status SkipHosts(Schedule& schedule, const RolloutOptions& given) {
  const std::string why = Actor() + " skipped it";
  for (const std::string& pattern : Split(Join(given.skip, ","), ", ")) {
    const auto matches = [&](const Turn& turn) { return GlobMatches(pattern, turn.host()); };
    if (!Any(schedule.turns(), matches)) {
      return Invalid("no host of the rollout matches '{}'", pattern)
          .Fix("{}", Suggest(pattern, HostsWhere(schedule, [](const Turn&) { return true; })));
    }
    for (Turn& turn : *schedule.mutable_turns()) {
      if (matches(turn)) Skip(turn, why, Now());
    }
  }
  for (Turn& turn : *schedule.mutable_turns()) {
    if (given.skip_failed && turn.failed() && !turn.skipped()) Skip(turn, why, Now());
  }
  return OkStatus();
}

// Whether an abort has done all that was asked of it.
bool EndedCleanly(const Rollout& rollout) {
  const bool reverts = rollout.schedule.goal() == Schedule::REVERT;
  return !rollout.IsOpen() && !Any(rollout.schedule.turns(), [&](const Turn& turn) {
    return turn.changed() && (reverts || (turn.back() && !turn.skipped()));
  });
}

}  // namespace

StatusOr<int> ShowRollout(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenStore());
  ASSIGN_OR_RETURN(const std::vector<uint32_t> likely, Likeliest(store, true));
  ASSIGN_OR_RETURN(const uint32_t latest, store.LatestId());
  if (options.rollout.id) return Show(*options.rollout.id, store, console);
  const bool live = !likely.empty() && store.IsLive(likely.back());
  if (latest != 0) return Show(live ? likely.back() : latest, store, console);
  PrintRollout(nullptr, false, {}, console);
  return 0;
}

StatusOr<int> PauseRollout(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenStore());
  ASSIGN_OR_RETURN(const uint32_t id, Choose(store, options, true));
  ASSIGN_OR_RETURN(auto rollout, WishOrSeize(id, Wish::kPause, store));
  if (!rollout) return Show(id, store, console);
  if (!rollout->IsUnfinished()) return HasEnded(id);
  Pause(rollout->schedule, Actor() + " paused it", true);
  RETURN_IF_ERROR(store.Save(*rollout));
  return Show(id, store, console);
}

StatusOr<int> ResumeRollout(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenStore());
  ASSIGN_OR_RETURN(const uint32_t id, Choose(store, options, false));
  ASSIGN_OR_RETURN(auto rollout, Seize(id, store));
  for (bool told = false; !rollout; std::this_thread::sleep_for(kPoll)) {
    ASSIGN_OR_RETURN(const Rollout live, store.Load(id));
    if (live.schedule.mode() == Schedule::RUNNING) {
      return Refused("rollout {} is running already", id)
          .Id("rollout.held")
          .Fix("`gpuform rollout status` shows it.");
    }
    if (!std::exchange(told, true))
      console.progress().Say("waiting for its controller to finish the hosts under way");
    ASSIGN_OR_RETURN(rollout, Seize(id, store));
  }
  if (!rollout->IsOpen()) return HasEnded(id);
  RETURN_IF_ERROR(SkipHosts(rollout->schedule, options.rollout));
  Resume(rollout->schedule, Now());
  RETURN_IF_ERROR(GoOn(*rollout, store, options, console));
  return PrintOutcome({ResultsOf(*rollout), *rollout}, console);
}

StatusOr<int> AbortRollout(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenStore());
  ASSIGN_OR_RETURN(const uint32_t id, Choose(store, options, true));
  ASSIGN_OR_RETURN(const Rollout seen, store.Load(id));
  const bool back = options.rollout.roll_back;
  if (!seen.IsOpen() && !back) return HasEnded(id);
  const Strings changed = HostsWhere(seen.schedule, [](const Turn& turn) {
    return (turn.changed() || turn.begun()) && !turn.skipped();
  });
  if (back && !changed.empty()) {
    ASSIGN_OR_RETURN(const bool agreed,
                     console.Confirm(Format("Roll back {}?", JoinSome(changed, 12))));
    if (!agreed) return Refused("the change was declined").Id("change.declined");
  }
  ASSIGN_OR_RETURN(auto rollout, WishOrSeize(id, back ? Wish::kRollBack : Wish::kAbort, store));
  if (rollout) {
    Abort(rollout->schedule, back, Actor() + " aborted it", Now());
    RETURN_IF_ERROR(GoOn(*rollout, store, options, console));
  } else {
    console.progress().Say("waiting for its controller to end it");
    while (store.IsLive(id)) std::this_thread::sleep_for(kPoll);
    ASSIGN_OR_RETURN(rollout, store.Load(id));
  }
  PrintOutcome({ResultsOf(*rollout), *rollout}, console);
  return EndedCleanly(*rollout) ? 0 : 1;
}

StatusOr<int> ShowHistory(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenStore());
  std::function<bool(const std::string&)> wanted = [](const std::string&) { return true; };
  Status selected;
  if (!options.hosts.empty() || options.local || options.inventory) {
    const auto inventory = LoadInventory(options);
    const auto hosts = inventory.ok() ? inventory->Select(options.hosts) : inventory.status();
    selected = hosts.status();
    std::set<std::string> names;
    for (const Host& host : hosts.value_or(std::vector<Host>())) names.insert(host.name);
    // A host may have left the inventory since.
    const Strings patterns = selected.ok() ? Strings() : Split(Join(options.hosts, ","), ",");
    wanted = [names, patterns](const std::string& host) {
      return names.contains(host) ||
             Any(patterns, [&](const std::string& one) { return GlobMatches(one, host); });
    };
  }
  ASSIGN_OR_RETURN(const auto entries, store.History(wanted, options.rollout.last));
  if (entries.empty()) RETURN_IF_ERROR(selected);
  PrintHistory(entries, console);
  return 0;
}

}  // namespace gpuform::controller
