#include "controller/operations/rollout_control.h"

#include <thread>

#include "common/folder.h"
#include "controller/operations/connections.h"
#include "controller/operations/workspace.h"
#include "controller/rollout/builder.h"
#include "controller/rollout/local_paths.h"
#include "controller/rollout/runner.h"
#include "controller/rollout/summary.h"
#include "controller/sources/origins.h"

namespace gpuform::controller {
namespace {

constexpr std::chrono::milliseconds kStorePollInterval{100};

// A folder that cannot be written must not read as one with no rollouts.
StatusOr<RolloutStore> OpenSavedStore() {
  ASSIGN_OR_RETURN(RolloutStore store, RolloutStore::Open(PlaceOfRecords()));
  RETURN_IF_ERROR(store.unsaved());
  return store;
}

// The open rollouts that the user most likely means: the live ones if those are preferred, else the
// unfinished ones, else those that have only left a host drained.
StatusOr<std::vector<uint32_t>> LikeliestRollouts(RolloutStore& store, bool prefer_live) {
  ASSIGN_OR_RETURN(const std::vector<Rollout> open, store.LoadOpen());
  std::vector<uint32_t> live;
  std::vector<uint32_t> unfinished;
  std::vector<uint32_t> all;
  for (const Rollout& one : open) {
    ASSIGN_OR_RETURN(const bool is_live, store.IsLive(one.id));
    if (prefer_live && is_live) live.push_back(one.id);
    if (one.IsUnfinished()) unfinished.push_back(one.id);
    all.push_back(one.id);
  }
  if (!live.empty()) return live;
  return unfinished.empty() ? all : unfinished;
}

StatusOr<uint32_t> ChooseRollout(RolloutStore& store, const Options& options, bool prefer_live) {
  if (options.rollout.id) return *options.rollout.id;
  ASSIGN_OR_RETURN(const std::vector<uint32_t> ids, LikeliestRollouts(store, prefer_live));
  if (ids.size() == 1) return ids[0];
  if (ids.empty()) {
    return Invalid("no rollout is unfinished")
        .Id(FindingId::kRolloutNone)
        .Fix("`gpuform rollout status` shows the last one.");
  }
  Strings names;
  for (const uint32_t id : ids) names.push_back(std::to_string(id));
  return Invalid("several rollouts are unfinished: {}", Join(names))
      .Fix("Give its number. `gpuform rollout status NUMBER` shows each.");
}

StatusOr<RolloutStatus> StatusOfRollout(uint32_t id, RolloutStore& store) {
  RolloutStatus status;
  ASSIGN_OR_RETURN(status.others, store.OpenIds());
  std::erase(status.others, id);
  // Asked before loading, so that a rollout that has just ended is not shown as interrupted.
  ASSIGN_OR_RETURN(status.live, store.IsLive(id));
  ASSIGN_OR_RETURN(Rollout rollout, store.Peek(id));
  if (!status.live) ForgetRunningSteps(rollout.schedule);
  status.rollout = std::move(rollout);
  return status;
}

// Makes this process the rollout's controller. Returns nothing if it has a live one. Only to
// pause a rollout, one need not be able to run it.
StatusOr<std::optional<Rollout>> TryTakeControl(uint32_t id, RolloutStore& store,
                                                bool to_pause = false) {
  std::optional<Rollout> taken;
  RETURN_IF_ERROR(store.Atomically([&] {
    ASSIGN_OR_RETURN(const bool controls, store.Control(id));
    if (!controls) return OkStatus();
    ASSIGN_OR_RETURN(Rollout rollout, to_pause ? store.Peek(id) : store.Load(id));
    ForgetRunningSteps(rollout.schedule);
    taken = std::move(rollout);
    return store.SetControlRequest(id, {});
  }));
  return taken;
}

bool HasTakenEffect(RolloutStore::ControlRequest::Kind kind, const Schedule& schedule) {
  using Request = RolloutStore::ControlRequest;
  if (kind == Request::kPause) return !schedule.IsRunning();
  return schedule.goal ==
         (kind == Request::kRollBack ? Schedule::Goal::kRollBack : Schedule::Goal::kAbort);
}

// Leaves a request for the live controller, and returns nothing once that has taken it. If there is
// no such controller, or it ends first, this one takes control, and must act on the request itself.
StatusOr<std::optional<Rollout>> RequestOrTakeControl(uint32_t id,
                                                      RolloutStore::ControlRequest::Kind kind,
                                                      RolloutStore& store, Progress& progress) {
  for (bool requested = false;; requested = true) {
    ASSIGN_OR_RETURN(const auto pending, store.PendingControlRequest(id));
    if (requested && pending.kind == RolloutStore::ControlRequest::kNone) {
      // The request is also gone if another command has taken a dead controller's place meanwhile.
      ASSIGN_OR_RETURN(const Rollout now, store.Peek(id));
      if (HasTakenEffect(kind, now.schedule)) return std::optional<Rollout>();
      requested = false;
    }
    ASSIGN_OR_RETURN(auto rollout,
                     TryTakeControl(id, store, kind == RolloutStore::ControlRequest::kPause));
    if (rollout) return rollout;
    if (!requested) {
      RETURN_IF_ERROR(store.SetControlRequest(id, {kind, Actor()}));
      // This only tells the user if the wait is for a dead controller's lease.
      RETURN_IF_ERROR(HasLiveController(id, store, progress).status());
    }
    std::this_thread::sleep_for(kStorePollInterval);
  }
}

// The controller of a paused rollout stays until the hosts under way are done, so wait for it.
StatusOr<Rollout> TakeControlOnceStopped(uint32_t id, RolloutStore& store, Progress& progress) {
  for (bool announced = false;;) {
    ASSIGN_OR_RETURN(std::optional<Rollout> taken, TryTakeControl(id, store));
    if (taken) return *std::move(taken);
    ASSIGN_OR_RETURN(const bool is_alive, HasLiveController(id, store, progress));
    if (!is_alive) continue;
    ASSIGN_OR_RETURN(const Rollout live, store.Peek(id));
    if (live.IsRunning()) {
      return Refused("rollout {} is running already", id)
          .Id(FindingId::kRolloutHeld)
          .Fix("`gpuform rollout status` shows it.");
    }
    if (!std::exchange(announced, true))
      progress.PrintLine("waiting for its controller to finish the hosts under way");
    std::this_thread::sleep_for(kStorePollInterval);
  }
}

Error RolloutHasEnded(uint32_t id) {
  return Refused("rollout {} has ended", id)
      .Id(FindingId::kRolloutNone)
      .Fix("Apply the playbook again.");
}

// The hosts of this machine's inventory, if it has one. A rollout has stored its own, so an
// inventory that cannot be read does not stop it.
std::vector<Host> HostsOfOwnInventory(const Options& options, UserInterface& user) {
  const std::string path = options.inventory.value_or(kDefaultInventory);
  if (options.local || !Exists(path)) return {};
  StatusOr<Inventory> inventory = Inventory::Load(path);
  if (inventory.ok()) return std::move(inventory->hosts);
  user.progress().PrintLine("warning: going on without the inventory: " +
                            MessageOf(inventory.status()));
  return {};
}

// `given`, with the ways in which the command that began the rollout reached its hosts.
StatusOr<Options> OptionsForTakenOver(const Rollout& rollout, Options given) {
  given.local = rollout.order.local();
  given.ssh.only = rollout.order.ssh();
  if (!given.ssh.config.empty()) return given;
  given.ssh.config = rollout.order.ssh_config();
  // As for ssh, "none" names no file.
  if (!given.ssh.config.starts_with('/') || Exists(given.ssh.config)) return given;
  return Refused("rollout {} was begun with the SSH configuration {}, which is not on this machine",
                 rollout.id, Printable(given.ssh.config))
      .Id(FindingId::kSshConfig)
      .Fix("Name your own with -F. Nothing was changed.");
}

// Runs a rollout that this process has taken over, which another machine may have begun.
Status RunTakenOver(Rollout& rollout, RolloutStore& store, const Options& given,
                    UserInterface& user) {
  ASSIGN_OR_RETURN(const auto budget, BudgetFlag(given));
  if (budget) ReplaceBudgets(rollout.schedule, *budget);
  ASSIGN_OR_RETURN(const Options options, OptionsForTakenOver(rollout, given));
  const std::vector<Host> inventory = HostsOfOwnInventory(options, user);
  RETURN_IF_ERROR(AdaptPathsToThisMachine(
      rollout, inventory, Parent(options.inventory.value_or(kDefaultInventory)), Actor()));
  std::vector<Host> hosts;
  for (const rollout::Member& member : rollout.members) hosts.push_back(HostAt(member.address()));
  const TlsFailure on_tls_failure =
      rollout.order.verb() == kRepairVerb ? TlsFailure::kTrySsh : TlsFailure::kFail;
  ASSIGN_OR_RETURN(const Fleet::Connector connect,
                   MakeConnector(hosts, options, user, on_tls_failure));
  const Cache cache(CacheFolder(), user.progress());
  HostExecutor::Context context = {connect, cache, user.progress(), Actor(), ReservationFor(store)};
  context.reservation.set_epoch(store.Epoch(rollout.id));
  for (const Host& host : inventory) context.stores->UseLoginOf(host.artifacts);
  origins::Origins origins;
  std::optional<OriginFetcher> fetcher;
  if (!rollout.origins.empty() && origins.ParseFromString(rollout.origins)) {
    fetcher.emplace(origins, cache);
    context.fetch = [&](const std::string& sha256) { return fetcher->Fetch(sha256); };
  }
  return RolloutRunner(rollout, store, {}, context).Run();
}

}  // namespace

StatusOr<RolloutStatus> ReadRolloutStatus(const Options& options) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenSavedStore());
  if (options.rollout.id) return StatusOfRollout(*options.rollout.id, store);
  ASSIGN_OR_RETURN(const auto likely, LikeliestRollouts(store, /*prefer_live=*/true));
  if (!likely.empty()) {
    ASSIGN_OR_RETURN(const bool live, store.IsLive(likely.back()));
    if (live) return StatusOfRollout(likely.back(), store);
  }
  ASSIGN_OR_RETURN(const uint32_t latest, store.LatestId());
  if (latest == 0) return RolloutStatus();
  return StatusOfRollout(latest, store);
}

StatusOr<RolloutStatus> PauseRollout(const Options& options, UserInterface& user) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenSavedStore());
  ASSIGN_OR_RETURN(const uint32_t id, ChooseRollout(store, options, /*prefer_live=*/true));
  ASSIGN_OR_RETURN(auto taken, RequestOrTakeControl(id, RolloutStore::ControlRequest::kPause, store,
                                                    user.progress()));
  if (taken) {
    if (!taken->IsUnfinished()) return RolloutHasEnded(id);
    Pause(taken->schedule, Actor() + " paused it", true);
    RETURN_IF_ERROR(store.Save(*taken, {.head = true}));
  }
  return StatusOfRollout(id, store);
}

StatusOr<Rollout> ResumeRollout(const Options& options, UserInterface& user) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenSavedStore());
  ASSIGN_OR_RETURN(const uint32_t id, ChooseRollout(store, options, /*prefer_live=*/false));
  ASSIGN_OR_RETURN(Rollout rollout, TakeControlOnceStopped(id, store, user.progress()));
  if (!rollout.IsOpen()) return RolloutHasEnded(id);
  RETURN_IF_ERROR(SkipHosts(rollout.schedule, Split(Join(options.rollout.skip, ","), ", "),
                            options.rollout.skip_failed, Actor() + " skipped it", Now()));
  Resume(rollout.schedule, Now());
  RETURN_IF_ERROR(RunTakenOver(rollout, store, options, user));
  return rollout;
}

StatusOr<Rollout> AbortRollout(const Options& options, UserInterface& user) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenSavedStore());
  ASSIGN_OR_RETURN(const uint32_t id, ChooseRollout(store, options, /*prefer_live=*/true));
  ASSIGN_OR_RETURN(const Rollout stored, store.Load(id));
  const bool roll_back = options.rollout.roll_back;
  if (!stored.IsOpen() && !roll_back) return RolloutHasEnded(id);
  if (const Strings changed = HostsToRollBack(stored); roll_back && !changed.empty()) {
    ASSIGN_OR_RETURN(const bool agreed,
                     user.Confirm(Format("Roll back {}?", JoinSome(changed, 12))));
    if (!agreed) return DeclinedByUser();
  }

  const auto kind =
      roll_back ? RolloutStore::ControlRequest::kRollBack : RolloutStore::ControlRequest::kAbort;
  ASSIGN_OR_RETURN(auto taken, RequestOrTakeControl(id, kind, store, user.progress()));
  if (!taken) {
    user.progress().PrintLine("waiting for its controller to end it");
    RETURN_IF_ERROR(store.AwaitController(id));
    return store.Load(id);
  }
  Abort(taken->schedule, roll_back, Actor() + " aborted it", Now());
  RETURN_IF_ERROR(RunTakenOver(*taken, store, options, user));
  return *std::move(taken);
}

StatusOr<std::vector<rollout::Entry>> ReadHistory(const Options& options) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenSavedStore());
  if (options.hosts.empty() && !options.local && !options.inventory) {
    return store.History([](const std::string&) { return true; }, options.rollout.last);
  }
  const StatusOr<std::vector<Host>> hosts = SelectHosts(options);
  std::set<std::string> names;
  for (const Host& host : hosts.value_or(std::vector<Host>())) names.insert(host.name);
  // A host may have left the inventory since, so what selects nothing there is tried as a glob.
  const Strings globs = hosts.ok() ? Strings() : Split(Join(options.hosts, ","), ",");
  const auto is_selected = [&](const std::string& host) {
    return names.contains(host) ||
           Any(globs, [&](const std::string& glob) { return GlobMatches(glob, host); });
  };
  ASSIGN_OR_RETURN(auto entries, globs.empty() ? store.HistoryOf(names, options.rollout.last)
                                               : store.History(is_selected, options.rollout.last));
  if (entries.empty()) RETURN_IF_ERROR(hosts.status());
  return entries;
}

}  // namespace gpuform::controller
