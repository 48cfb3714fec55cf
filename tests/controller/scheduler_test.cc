// The scheduler against simulated fleets. The simulation keeps its own account of each host, and
// judges by that, not by what the schedule says.
#include "controller/rollout/scheduler.h"

#include <map>
#include <mutex>
#include <random>
#include <set>

#include "controller/rollout/events.h"
#include "controller/rollout/survey.h"
#include "controller/rollout/table.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

constexpr int kFleets = 5000;

enum class Fault { kNone, kStage, kDrain, kSwitch, kUndo, kSoak, kReturn, kCut };

struct ModelHost {
  // It strikes until the user mends it.
  Fault fault = Fault::kNone;
  bool dead = false;
  bool drained = false;
  bool has_new_stack = false;
  // How each switch that reached it ended, by attempt.
  std::map<uint32_t, StepResult> switches;
  int restarts_forward = 0;
  int64_t soaked_from = 0;
  bool passed_as_canary = false;
};

struct Running {
  int index;
  int64_t ends_at;
  int64_t began_at;
  bool cancelled = false;
};

class World {
 public:
  explicit World(uint32_t seed) : random_(seed) {
    bad_playbook_ = OneIn(6) ? (OneIn(2) ? Fault::kSwitch : Fault::kSoak) : Fault::kNone;
    calm_ = bad_playbook_ == Fault::kNone && OneIn(4);
    schedule_.set_canaries(bad_playbook_ != Fault::kNone ? 1 : Below(3));
    schedule_.set_soak_seconds(bad_playbook_ == Fault::kSoak || OneIn(2) ? 1 + Below(4) : 0);
    schedule_.set_wave_size(Below(5));
    schedule_.set_max_failures(OneIn(4) ? Below(3) : 0);
    schedule_.set_hosts_at_once(OneIn(3) ? 1 + Below(3) : 32);
    schedule_.set_undoes(true);
    const uint32_t replica_size = OneIn(3) ? 2 + Below(2) : 1;
    const uint32_t racks = Below(4);
    for (uint32_t i = 0; i <= racks; ++i) {
      rollout::Budget& budget = *schedule_.add_budgets();
      budget.set_most((calm_ ? replica_size : 1) + Below(4));
      budget.set_counts_down(i > 0 || !OneIn(4));
    }
    const uint32_t kinds = 1 + Below(3);
    // None stands for --max-unavailable.
    const uint32_t pools = Below(3);
    const uint32_t dead_one_in = OneIn(4) ? 2 : 12;
    for (uint32_t i = 0, hosts = 1 + Below(OneIn(4) ? 4 : 14); i < hosts; ++i) {
      Turn& turn = *schedule_.add_turns();
      if (pools > 0) turn.set_pool(1 + i / replica_size % pools);
      turn.set_host(Format("h{}", i));
      turn.set_kind(Format("kind {}", Below(kinds)));
      if (replica_size > 1) turn.set_replica(Format("r{}", i / replica_size));
      turn.add_budgets(0);
      if (racks > 0) turn.add_budgets(1 + Below(racks));
      turn.set_phase(OneIn(8) ? Turn::BYSTANDER : Turn::STAGING);
      turn.set_has_drain(OneIn(2));
      turn.set_disruptive(turn.phase() == Turn::STAGING && (turn.has_drain() || !OneIn(5)));
      turn.set_since(now_);
      ModelHost& node = nodes_.emplace_back();
      node.dead = !calm_ && OneIn(dead_one_in);
      if (!calm_ && OneIn(8)) node.fault = static_cast<Fault>(1 + Below(7));
      turn.set_down(node.dead);
    }
  }

  // Plays the rollout and its user until it has ended.
  void Play() {
    for (int round = 0; round < 100 && !::testing::Test::HasFailure(); ++round) {
      if (!Control()) {
        Revive(schedule_);
        // The user may do anything about a killed controller, but mostly resumes.
        if (schedule_.mode() == Schedule::RUNNING && !OneIn(8)) {
          ResumeAfterKill();
          continue;
        }
      } else if (CheckAtRest(); schedule_.mode() == Schedule::ENDED) {
        return;
      }
      Choose(round);
    }
    ASSERT_TRUE(::testing::Test::HasFailure()) << "it never ends";
  }

  const Schedule& schedule() const { return schedule_; }

 private:
  uint32_t Below(uint32_t limit) { return random_() % limit; }
  bool OneIn(uint32_t many) { return Below(many) == 0; }

  void ResumeAfterKill() {
    retried_ |=
        Any(schedule_.turns(), [](auto& turn) { return turn.failed() || HasDropped(turn); });
    Resume(schedule_, now_);
  }

  void Choose(int round) {
    if (calm_) return ResumeAfterKill();
    chosen_ = true;
    const uint32_t choice = round > 20 ? 0 : Below(8);
    if (choice <= 1) return Abort(schedule_, choice == 1, "aborted", now_);
    for (int i = 0; i < schedule_.turns_size(); ++i) {
      if (choice <= 3 && schedule_.turns(i).failed()) Skip(*schedule_.mutable_turns(i), "", now_);
      if (choice >= 6) nodes_[i].fault = Fault::kNone;
    }
    ResumeAfterKill();
  }

  // One controller's life. False if it was killed.
  bool Control() {
    std::vector<Running> running;
    for (int ticks = 0; ticks < 5000; ++ticks) {
      Decision decision = Decide(schedule_, now_);
      if (ticks == 0) {
        EXPECT_EQ(Decide(schedule_, now_).next.SerializeAsString(),
                  decision.next.SerializeAsString());
      }
      previous_ = std::exchange(schedule_, std::move(decision.next));
      CheckWaits();
      // What is stored may never have been started.
      if (OneIn(80)) return false;
      for (const int index : decision.start) {
        Begin(index);
        running.push_back({index, now_ + Below(3000), now_});
      }
      CheckStarts(previous_, decision.start);
      for (Running& one : running) one.cancelled |= Contains(decision.cancel, one.index);
      if (decision.over) {
        EXPECT_TRUE(running.empty());
        return true;
      }
      // What has ended may never be stored.
      if (OneIn(80)) return false;
      if (OneIn(150)) {
        Pause(schedule_, "paused", true);
      } else if (!calm_ && OneIn(600)) {
        chosen_ = true;
        Abort(schedule_, OneIn(2), "aborted", now_);
      } else {
        Advance(running, decision.wake_at);
      }
    }
    ADD_FAILURE() << "it neither ends nor says why not";
    return true;
  }

  void Advance(std::vector<Running>& running, int64_t wake_at) {
    const auto first = std::min_element(running.begin(), running.end(),
                                        [](auto& a, auto& b) { return a.ends_at < b.ends_at; });
    ASSERT_TRUE(first != running.end() || wake_at != 0) << "it waits for nothing";
    if (first == running.end() || (wake_at != 0 && wake_at < first->ends_at)) {
      now_ = std::max(now_, wake_at);
      return;
    }
    now_ = std::max(now_, first->ends_at);
    EndStep(schedule_, first->index, End(*first), now_);
    running.erase(first);
  }

  // The node acts at once, so that a kill can come between that and the controller hearing of it.
  void Begin(int index) {
    const Turn& turn = schedule_.turns(index);
    ModelHost& node = nodes_[index];
    if (turn.step() == Turn::DRAIN && turn.has_drain() && turn.disruptive()) {
      EXPECT_TRUE(turn.drained()) << "a drain must be on record first";
      node.drained = true;
    }
    if (turn.step() != Turn::SWITCH || node.switches.contains(turn.attempts())) return;
    if (!IsSwitchWanted(schedule_, turn)) return;
    EXPECT_TRUE(node.drained || !turn.has_drain()) << turn.host() << " is switched undrained";
    EXPECT_EQ(node.has_new_stack, turn.back()) << turn.host() << " is restarted for nothing";
    const bool fails = turn.back()
                           ? node.fault == Fault::kUndo
                           : node.fault == Fault::kSwitch || bad_playbook_ == Fault::kSwitch;
    if (!turn.back()) {
      ++node.restarts_forward;
      EXPECT_TRUE(node.restarts_forward == 1 || retried_) << turn.host() << " restarts twice";
    }
    if (!fails) node.has_new_stack = !turn.back();
    node.soaked_from = now_;
    node.switches[turn.attempts()] = {.verdict = fails ? StepResult::kFailed : StepResult::kDone,
                                      .switched = !fails};
  }

  StepResult End(const Running& step) {
    const Turn& turn = schedule_.turns(step.index);
    ModelHost& node = nodes_[step.index];
    const auto unless = [&](bool fails) {
      return StepResult{.verdict = fails ? StepResult::kFailed : StepResult::kDone};
    };
    if (step.cancelled && OneIn(2)) return {.verdict = StepResult::kCancelled};
    switch (turn.step()) {
      case Turn::STAGE:
        return unless(node.fault == Fault::kStage);
      case Turn::DRAIN:
        return unless(node.fault == Fault::kDrain);
      case Turn::SWITCH:
        if (node.fault == Fault::kCut) return {.verdict = StepResult::kLost};
        if (!node.switches.contains(turn.attempts())) return {.verdict = StepResult::kCancelled};
        return node.switches.at(turn.attempts());
      case Turn::RETURN:
        if (node.fault == Fault::kReturn || node.fault == Fault::kCut) return unless(true);
        node.drained = false;
        return {};
      default:
        if (node.fault == Fault::kSoak || bad_playbook_ == Fault::kSoak) return unless(true);
        node.passed_as_canary |= step.began_at >= node.soaked_from + SoakMilliseconds();
        return {};
    }
  }

  int64_t SoakMilliseconds() const { return int64_t{schedule_.soak_seconds()} * 1000; }

  void CheckWaits() const {
    for (const Turn& turn : schedule_.turns()) {
      if (IsSettled(turn) || !IsIdle(turn)) continue;
      EXPECT_NE(turn.wait(), Turn::NOTHING) << turn.ShortDebugString();
      EXPECT_TRUE(turn.lost() || !turn.why().empty()) << turn.ShortDebugString();
      EXPECT_TRUE(turn.since() > 0 && turn.since() <= now_);
    }
  }

  bool IsOutOfService(const Schedule& schedule, int index, bool counts_down) const {
    const Turn& turn = schedule.turns(index);
    const ModelHost& node = nodes_[index];
    const bool ever_switched = !node.switches.empty();
    return (turn.disruptive() && IsMoving(turn)) ||
           (counts_down && (node.drained || (node.dead && !ever_switched)));
  }

  void CheckStarts(const Schedule& before, const std::vector<int>& started) {
    for (const int index : started) {
      const Turn& turn = schedule_.turns(index);
      if (turn.step() == Turn::SWITCH && !before.turns(index).begun()) CheckSwitch(turn);
      if (turn.step() == Turn::DRAIN && !IsMoving(before.turns(index)) && turn.disruptive()) {
        CheckBudgets(before, index);
        CheckOneStillServes(index);
      }
    }
  }

  // A replica that serves is taken only while another in its pool does, unless it has no other, or
  // is going back because it has failed.
  void CheckOneStillServes(int index) const {
    const auto replica_of = [](const Turn& turn) {
      return turn.replica().empty() ? turn.host() : turn.replica();
    };
    const Turn& taken = schedule_.turns(index);
    if (taken.pool() == 0 || (taken.back() && schedule_.goal() != Schedule::REVERT)) return;
    std::map<std::string, bool> serves;
    for (int i = 0; i < schedule_.turns_size(); ++i) {
      const Turn& turn = schedule_.turns(i);
      if (turn.pool() != taken.pool()) continue;
      const bool own = replica_of(turn) == replica_of(taken);
      if (own && taken.back() && turn.failed()) return;
      if (own && WasOut(i)) return;
      serves.emplace(replica_of(turn), true).first->second &= !IsOutOfService(schedule_, i, true);
    }
    EXPECT_TRUE(serves.size() == 1 || Any(serves, [](const auto& one) { return one.second; }))
        << taken.host() << " was the last that served";
  }

  // Before the latest decision.
  bool WasOut(int index) const {
    const Turn& turn = previous_.turns(index);
    return turn.down() || turn.drained() || (turn.disruptive() && IsMoving(turn));
  }

  // A host that was out already costs nothing. Any other must find room.
  void CheckBudgets(const Schedule& before, int index) const {
    for (const uint32_t which : schedule_.turns(index).budgets()) {
      const rollout::Budget& budget = schedule_.budgets(static_cast<int>(which));
      if (budget.counts_down() && (before.turns(index).down() || before.turns(index).drained()))
        continue;
      size_t out = 0;
      std::set<std::string> replicas;
      for (int i = 0; i < schedule_.turns_size(); ++i) {
        const Turn& other = schedule_.turns(i);
        if (!Contains(other.budgets(), which) ||
            !IsOutOfService(schedule_, i, budget.counts_down()))
          continue;
        ++out;
        replicas.insert(other.replica().empty() ? other.host() : other.replica());
      }
      EXPECT_TRUE(out <= budget.most() || (!budget.counts_down() && replicas.size() == 1))
          << out << " are out for budget " << which;
    }
  }

  void CheckSwitch(const Turn& turn) const {
    if (turn.back()) return;
    EXPECT_TRUE(schedule_.mode() == Schedule::RUNNING && schedule_.goal() == Schedule::FORWARD);
    uint32_t proven = 0;
    size_t in_wave = 0;
    size_t mates = 0;
    for (int i = 0; i < schedule_.turns_size(); ++i) {
      const Turn& other = schedule_.turns(i);
      const ModelHost& node = nodes_[i];
      if (other.canary() && other.kind() == turn.kind() && node.has_new_stack &&
          (node.passed_as_canary || schedule_.soak_seconds() == 0)) {
        ++proven;
      }
      if (other.wave() == turn.wave()) ++in_wave;
      if (turn.replica().empty() || other.replica() != turn.replica()) continue;
      ++mates;
      EXPECT_TRUE(other.phase() == Turn::BYSTANDER || node.has_new_stack ||
                  other.step() == Turn::SWITCH)
          << turn.host() << " moves without " << other.host();
    }
    if (turn.canary()) return;
    EXPECT_TRUE(schedule_.canaries() == 0 || proven > 0) << turn.host() << " has no canary";
    EXPECT_TRUE(schedule_.wave_size() == 0 ||
                in_wave <= std::max<size_t>(mates, schedule_.wave_size()));
  }

  void CheckAtRest() const {
    EXPECT_NE(schedule_.mode(), Schedule::RUNNING);
    EXPECT_TRUE(schedule_.mode() == Schedule::ENDED || !schedule_.reason().empty());
    std::set<std::string> touched;
    std::map<std::string, std::set<bool>> stacks;
    for (int i = 0; i < schedule_.turns_size(); ++i) {
      const Turn& turn = schedule_.turns(i);
      const ModelHost& node = nodes_[i];
      const std::string replica = turn.replica().empty() ? turn.host() : turn.replica();
      if (!node.switches.empty()) touched.insert(replica);
      if (turn.phase() != Turn::BYSTANDER) stacks[replica].insert(node.has_new_stack);
      EXPECT_TRUE(turn.drained() || !node.drained) << turn.host() << "'s drain is forgotten";
      if (!turn.begun()) {
        EXPECT_EQ(turn.changed(), node.has_new_stack) << turn.host();
      }
      if (schedule_.mode() != Schedule::ENDED) continue;
      EXPECT_TRUE(IsSettled(turn));
      EXPECT_TRUE(!node.drained || turn.kept()) << turn.host() << " was never returned";
      if (calm_ && turn.phase() != Turn::BYSTANDER) {
        EXPECT_TRUE(turn.phase() == Turn::DONE && node.restarts_forward == 1 && !node.drained);
      }
      if (schedule_.goal() == Schedule::REVERT && !turn.skipped() && !turn.back()) {
        EXPECT_FALSE(node.has_new_stack) << turn.host() << " was not rolled back";
      }
    }
    if (bad_playbook_ != Fault::kNone && !chosen_ && !retried_) {
      EXPECT_LE(touched.size(), 1);
    }
    // A replica is half new only if it says which host is in the way.
    for (const auto& [replica, seen] : stacks) {
      const auto explains = [&, &name = replica](const Turn& turn) {
        return turn.replica() == name &&
               (turn.begun() || turn.skipped() || (turn.back() && turn.changed()));
      };
      EXPECT_TRUE(seen.size() == 1 || Any(schedule_.turns(), explains) ||
                  schedule_.mode() == Schedule::PAUSED)
          << replica << " is split";
    }
  }

  std::mt19937 random_;
  Schedule schedule_;
  Schedule previous_;
  std::vector<ModelHost> nodes_;
  int64_t now_ = 1000;
  Fault bad_playbook_;
  // Nothing fails, and every replica fits the budgets. It may still be paused and killed.
  bool calm_;
  // The user has decided something, and has had a host tried again.
  bool chosen_ = false;
  bool retried_ = false;
};

TEST(Scheduler, KeepsItsPromisesOnThousandsOfFleets) {
  std::map<std::string, int> ends;
  for (uint32_t seed = 1; seed <= kFleets; ++seed) {
    World world(seed);
    world.Play();
    ASSERT_FALSE(HasFailure()) << "seed " << seed << "\n" << world.schedule().ShortDebugString();
    ++ends[StateOf(world.schedule(), false)];
  }
  for (const char* end : {"finished", "failed", "aborted", "rolled_back"})
    EXPECT_GT(ends[end], kFleets / 100) << end;
}

Schedule FleetOf(const Strings& kinds, uint32_t max_unavailable) {
  Schedule schedule;
  schedule.set_canaries(1);
  schedule.set_hosts_at_once(32);
  rollout::Budget& budget = *schedule.add_budgets();
  budget.set_name("max_unavailable");
  budget.set_most(max_unavailable);
  budget.set_counts_down(true);
  for (const std::string& kind : kinds) {
    Turn& turn = *schedule.add_turns();
    turn.set_host(Format("h{}", schedule.turns_size()));
    turn.set_kind(kind);
    turn.set_phase(Turn::STAGING);
    turn.set_disruptive(true);
    turn.add_budgets(0);
  }
  return schedule;
}

TEST(Scheduler, EachKindHasACanaryBeforeTheWaves) {
  Schedule schedule = FleetOf({"H100", "H100", "H100", "B200", "B200", "H100"}, 2);
  schedule.set_wave_size(3);
  schedule.set_soak_seconds(600);
  EXPECT_EQ(OrderText(schedule),
            "order:\n"
            "  canary   h1 (H100), then a soak of 10m00s\n"
            "  canary   h4 (B200), then a soak of 10m00s\n"
            "  wave 1   h2, h3, h5\n"
            "  wave 2   h6\n"
            "  budget   max_unavailable is 2\n");
}

TEST(Scheduler, AHostThatIsDownUsesTheBudgetButMayItselfGo) {
  Schedule schedule = FleetOf({"", "", ""}, 1);
  schedule.mutable_turns(2)->set_down(true);
  std::vector<int> order;
  Foresee(schedule, order);
  EXPECT_THAT(order, ElementsAre(2, 0, 1));

  schedule.mutable_turns(2)->set_phase(Turn::BYSTANDER);
  order.clear();
  const Schedule end = Foresee(schedule, order);
  EXPECT_TRUE(order.empty());
  EXPECT_EQ(end.reason(), "max_unavailable is 1, and h3 is out of service");
}

// As a playbook with no `rollout` section gives it.
Schedule DefaultFleet(size_t hosts) {
  Schedule schedule = FleetOf(Strings(hosts), 1);
  schedule.mutable_budgets(0)->set_counts_down(false);
  for (Turn& turn : *schedule.mutable_turns()) {
    turn.set_pool(1);
    turn.set_phase(Turn::QUEUED);
  }
  return schedule;
}

void LeaveOut(Turn& turn) {
  turn.set_phase(Turn::BYSTANDER);
  turn.set_disruptive(false);
}

// The hosts as their switches begin, and then why the rollout stops, if it does.
Strings Foreseen(const Schedule& schedule) {
  std::vector<int> order;
  const Schedule end = Foresee(schedule, order);
  Strings steps;
  for (const int index : order) steps.push_back(end.turns(index).host());
  if (!end.reason().empty()) steps.push_back(end.reason());
  return steps;
}

TEST(Scheduler, AHostThatIsDownGoesFirstEvenAsTheCanary) {
  Schedule schedule = DefaultFleet(3);
  EXPECT_THAT(Foreseen(schedule), ElementsAre("h1", "h2", "h3"));
  schedule.mutable_turns(2)->set_down(true);
  EXPECT_THAT(Foreseen(schedule), ElementsAre("h3", "h1", "h2"));
}

TEST(Scheduler, TheLastHostThatServesIsNotTaken) {
  Schedule schedule = DefaultFleet(2);
  LeaveOut(*schedule.mutable_turns(1));
  EXPECT_THAT(Foreseen(schedule), ElementsAre("h1"));

  const std::string reason = "h1 is the last host that serves, and h2 is out of service";
  schedule.mutable_turns(1)->set_unknown(true);
  EXPECT_THAT(Foreseen(schedule), ElementsAre(reason));
  SetDown(*schedule.mutable_turns(1), true);
  EXPECT_THAT(Foreseen(schedule), ElementsAre(reason));
  EXPECT_THAT(OrderText(schedule), HasSubstr("stops    " + reason));

  schedule.mutable_turns(0)->set_disruptive(false);
  EXPECT_THAT(Foreseen(schedule), ElementsAre("h1"));
}

TEST(Scheduler, AHostWithOneDeadServiceMayStillBeTheLastThatServes) {
  Schedule schedule = DefaultFleet(2);
  for (Turn& turn : *schedule.mutable_turns()) turn.set_down(true);
  LeaveOut(*schedule.mutable_turns(1));
  EXPECT_THAT(Foreseen(schedule), ElementsAre("h1"));
  schedule.mutable_turns(0)->set_serves_in_part(true);
  EXPECT_THAT(Foreseen(schedule), ElementsAre(HasSubstr("last host")));
  schedule.mutable_turns(1)->set_serves_in_part(true);
  EXPECT_THAT(Foreseen(schedule), ElementsAre("h1"));
}

TEST(Scheduler, AReplicaServesOnlyIfAllItsHostsDo) {
  Schedule schedule = DefaultFleet(4);
  for (Turn& turn : *schedule.mutable_turns()) turn.set_replica("pair=a");
  EXPECT_THAT(Foreseen(schedule), ElementsAre("h1", "h2", "h3", "h4"));
  for (const int index : {2, 3}) {
    schedule.mutable_turns(index)->set_replica("pair=b");
    LeaveOut(*schedule.mutable_turns(index));
  }
  EXPECT_THAT(Foreseen(schedule), ElementsAre("h1", "h2"));
  schedule.mutable_turns(3)->set_down(true);
  EXPECT_THAT(Foreseen(schedule), ElementsAre(HasSubstr("pair=a is the last replica")));
}

TEST(Survey, AsksHostsOutsideTheChangeOnlyUntilOneServes) {
  const auto asked_with_down = [](int down, Schedule& schedule) {
    schedule = DefaultFleet(100);
    for (int i = 1; i < 100; ++i) LeaveOut(*schedule.mutable_turns(i));
    std::mutex mutex;
    std::vector<int> asked;
    SurveyHosts(schedule, true, 1, [&](int index) {
      const std::lock_guard lock(mutex);
      asked.push_back(index);
      return HostHealth{index >= 1 && index <= down ? HostHealth::kDown : HostHealth::kServes};
    });
    return asked.size();
  };
  Schedule schedule;
  EXPECT_EQ(asked_with_down(0, schedule), 2U);
  EXPECT_LE(asked_with_down(5, schedule), 12U);
  EXPECT_THAT(Foreseen(schedule), ElementsAre("h1"));
  EXPECT_EQ(asked_with_down(99, schedule), 100U);
  EXPECT_THAT(Foreseen(schedule), ElementsAre(HasSubstr("last host")));
}

}  // namespace
}  // namespace gpuform::controller
