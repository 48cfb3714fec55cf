#include "controller/rollout/estimate.h"

#include <queue>

#include "controller/progress/time_left.h"
#include "controller/rollout/scheduler.h"
#include "controller/rollout/transitions.h"

namespace gpuform::controller {
namespace {

// Lines of the history that have a Pace, oldest first.
using EarlierTurns = std::vector<const rollout::Entry*>;

// Of the turns that fit best, only those of so many of the latest rollouts count.
constexpr size_t kRolloutsToGoBy = 3;
// Below this size, the time that staging takes says nothing of a larger change.
constexpr uint64_t kSmallChangeBytes = 32 << 20;
// Scaled down by more than this, a time would leave out the checks that every staging runs.
constexpr uint64_t kMaxScalingDown = 16;

// Keeps the turns that `fit`, unless none does. Returns whether any did.
template <typename Predicate>
bool PreferTurns(EarlierTurns& turns, Predicate fit) {
  const auto differs = [&](const rollout::Entry* turn) { return !fit(*turn); };
  if (std::ranges::all_of(turns, differs)) return false;
  std::erase_if(turns, differs);
  return true;
}

void PreferLatestRollouts(EarlierTurns& turns) {
  std::set<uint32_t> latest;
  for (auto turn = turns.rbegin(); turn != turns.rend() && latest.size() < kRolloutsToGoBy; ++turn)
    latest.insert((*turn)->rollout());
  PreferTurns(turns, [&](const rollout::Entry& turn) { return latest.contains(turn.rollout()); });
}

// `turns` must not be empty.
int64_t MedianTime(const EarlierTurns& turns,
                   const std::function<int64_t(const rollout::Pace&)>& time_of) {
  std::vector<int64_t> times;
  for (const rollout::Entry* turn : turns) times.push_back(time_of(turn->pace()));
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

bool AreOfLikeSize(uint64_t one, uint64_t other) {
  const auto [least, most] = std::minmax(one, other);
  return most <= kSmallChangeBytes || most / 2 <= least;
}

class RolloutEstimator {
 public:
  RolloutEstimator(const Rollout& rollout, const std::vector<rollout::Entry>& history)
      : rollout_(rollout), schedule_(rollout.schedule) {
    for (const rollout::Entry& entry : history) {
      if (entry.has_pace() && entry.order().verb() == kApplyVerb) earlier_.push_back(&entry);
    }
  }

  std::optional<RolloutEstimate> Run() && {
    if (earlier_.empty() || !PlayThrough() || used_.empty()) return std::nullopt;
    estimate_.turns = used_.size();
    for (const rollout::Entry* turn : used_) estimate_.rollouts.insert(turn->rollout());
    return estimate_;
  }

 private:
  // Returns whether the rollout came to its end.
  bool PlayThrough() {
    // To the scheduler, 0 means never.
    constexpr int64_t kStart = 1;
    Schedule& schedule = schedule_;
    for (HostProgress& host : schedule.hosts) {
      if (host.IsWaiting()) host.phase = Phase::kStaging;
    }
    Scheduler scheduler(schedule);
    // When each running step ends, and its host.
    using Ending = std::pair<int64_t, size_t>;
    std::priority_queue<Ending, std::vector<Ending>, std::greater<>> endings;
    for (int64_t now = kStart;;) {
      const Decision decision = scheduler.Decide(now);
      estimate_.milliseconds = now - kStart;
      if (decision.over) return schedule.IsOver();
      for (const size_t index : decision.start) {
        const std::optional<int64_t> takes = TimeOfStep(index);
        if (!takes) return false;
        endings.emplace(now + *takes, index);
      }
      if (endings.empty() && decision.wake_at == 0) return false;
      now = decision.wake_at == 0 ? INT64_MAX : decision.wake_at;
      if (!endings.empty()) now = std::min(now, endings.top().first);
      for (; !endings.empty() && endings.top().first == now; endings.pop()) {
        const size_t index = endings.top().second;
        EndStep(schedule, index, {.switched = schedule.hosts[index].step == Step::kSwitch}, now);
        scheduler.OnHostChanged(index);
      }
    }
  }

  // For the step that the host has just begun.
  std::optional<int64_t> TimeOfStep(size_t index) {
    const HostProgress& host = schedule_.hosts[index];
    if (host.impact == Impact::kRecordsOnly || host.IsBystander()) return 0;
    const rollout::Pace traits = TraitsOfTurn(rollout_, index, host);
    if (host.step == Step::kStage) {
      const auto [known, is_new] = stage_times_.try_emplace({traits.kind(), traits.bytes()});
      if (is_new) known->second = StageTimeFor(traits);
      return known->second;
    }
    const auto [known, is_new] = turn_times_.try_emplace(traits.SerializeAsString());
    if (is_new) known->second = TurnTimesFor(traits);
    const std::optional<rollout::Pace>& times = known->second;
    if (!times) return std::nullopt;
    if (host.step == Step::kDrain) return times->drain_ms();
    if (host.step == Step::kSwitch) return times->switch_ms();
    return host.step == Step::kReturn ? times->return_ms() : 0;
  }

  void PreferPlaybookAndKind(EarlierTurns& turns, const rollout::Pace& traits) {
    estimate_.same_playbook &= PreferTurns(turns, [&](const rollout::Entry& turn) {
      return turn.order().playbook() == rollout_.order.playbook();
    });
    estimate_.same_kind &= PreferTurns(
        turns, [&](const rollout::Entry& turn) { return turn.pace().kind() == traits.kind(); });
  }

  // The size of a change decides how long its staging takes.
  int64_t StageTimeFor(const rollout::Pace& traits) {
    EarlierTurns turns = earlier_;
    std::erase_if(turns, [](const rollout::Entry* turn) { return !turn->pace().has_stage_ms(); });
    const bool has_like_size = PreferTurns(turns, [&](const rollout::Entry& turn) {
      return AreOfLikeSize(turn.pace().bytes(), traits.bytes());
    });
    const auto scales = [&](const rollout::Entry& turn) {
      const uint64_t bytes = turn.pace().bytes();
      return bytes > kSmallChangeBytes && bytes / kMaxScalingDown <= traits.bytes();
    };
    if (!has_like_size && !PreferTurns(turns, scales)) {
      estimate_.lacks_staging = true;
      return 0;
    }
    PreferPlaybookAndKind(turns, traits);
    PreferLatestRollouts(turns);
    used_.insert(turns.begin(), turns.end());
    return MedianTime(turns, [&](const rollout::Pace& pace) {
      if (has_like_size) return pace.stage_ms();
      const double scale = static_cast<double>(traits.bytes()) / static_cast<double>(pace.bytes());
      return static_cast<int64_t>(static_cast<double>(pace.stage_ms()) * scale);
    });
  }

  std::optional<rollout::Pace> TurnTimesFor(const rollout::Pace& traits) {
    EarlierTurns turns = earlier_;
    // A restart, a reboot and a start with no caches each take a time that no other turn shows.
    std::erase_if(turns, [&](const rollout::Entry* turn) {
      const rollout::Pace& pace = turn->pace();
      return pace.restarts() != traits.restarts() || pace.reboots() != traits.reboots() ||
             (pace.gets_caches() && !traits.gets_caches());
    });
    if (turns.empty()) return std::nullopt;
    PreferPlaybookAndKind(turns, traits);
    const auto prefer_same = [&](bool (rollout::Pace::*trait)() const) {
      return PreferTurns(turns, [&](const rollout::Entry& turn) {
        return (turn.pace().*trait)() == (traits.*trait)();
      });
    };
    estimate_.lacks_shared_caches |= !prefer_same(&rollout::Pace::gets_caches);
    prefer_same(&rollout::Pace::starts_cold);
    const bool drains_alike = prefer_same(&rollout::Pace::drains);
    estimate_.lacks_drains |= !drains_alike && traits.drains();
    PreferLatestRollouts(turns);
    used_.insert(turns.begin(), turns.end());

    rollout::Pace times;
    times.set_switch_ms(MedianTime(turns, &rollout::Pace::switch_ms));
    if (!drains_alike) return times;
    times.set_drain_ms(MedianTime(turns, &rollout::Pace::drain_ms));
    times.set_return_ms(MedianTime(turns, &rollout::Pace::return_ms));
    return times;
  }

  const Rollout& rollout_;
  Schedule schedule_;
  EarlierTurns earlier_;
  RolloutEstimate estimate_;
  std::set<const rollout::Entry*> used_;
  // What has been worked out, by the traits that it depends on. Most hosts of a fleet are alike.
  std::map<std::pair<std::string, uint64_t>, int64_t> stage_times_;
  std::map<std::string, std::optional<rollout::Pace>> turn_times_;
};

}  // namespace

rollout::Pace TraitsOfTurn(const Rollout& rollout, size_t index, const HostProgress& host) {
  const rollout::Member& member = rollout.members[index];
  rollout::Pace traits;
  traits.set_kind(host.kind);
  traits.set_bytes(member.agreed().disk_bytes());
  traits.set_restarts(!member.agreed().restarts().empty());
  traits.set_reboots(member.agreed().reboot() == v1::Plan::EXPECTED);
  traits.set_drains(host.NeedsDrain());
  traits.set_starts_cold(member.agreed().starts_cold());
  // A turn that is still ahead is expected to get them.
  const bool may_get_caches =
      rollout.schedule.shares_caches && traits.restarts() && !host.IsCanary();
  traits.set_gets_caches(member.to_generation() == 0 ? may_get_caches
                                                     : !member.caches_from().empty());
  return traits;
}

std::optional<RolloutEstimate> EstimateRollout(const Rollout& rollout,
                                               const std::vector<rollout::Entry>& history) {
  return RolloutEstimator(rollout, history).Run();
}

std::string EstimateText(const std::optional<RolloutEstimate>& estimate) {
  if (!estimate) return "";
  Strings ids;
  for (const uint32_t id : estimate->rollouts) ids.push_back(std::to_string(id));
  const int64_t rounded = std::max<int64_t>(estimate->milliseconds + 500, 1000);
  std::string text = Format("estimate: about {}, going by {} in {} {}\n", DurationText(rounded),
                            Count(estimate->turns, "host change"),
                            ids.size() == 1 ? "rollout" : "rollouts", JoinSome(ids, 6));
  const auto add_if = [&](bool applies, const char* remark) {
    if (applies) text += Format("  {}\n", remark);
  };
  add_if(!estimate->same_playbook, "It rests on other playbooks, for want of a like change.");
  add_if(!estimate->same_kind, "It rests on other kinds of host, for want of a like change.");
  add_if(estimate->lacks_staging, "Sending and building come on top: none of this size is known.");
  add_if(estimate->lacks_drains, "The drains come on top: none is known.");
  add_if(estimate->lacks_shared_caches,
         "Shared caches may shorten it: no start with them is known.");
  return text;
}

}  // namespace gpuform::controller
