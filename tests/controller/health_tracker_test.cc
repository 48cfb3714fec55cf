#include "controller/rollout/health_tracker.h"

#include <atomic>

#include "controller/rollout/transitions.h"
#include "tests/controller/schedule_fixtures.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

// A rollout in which every step succeeds at once, among hosts whose health the test sets.
class TrackedRollout {
 public:
  explicit TrackedRollout(Schedule start) : schedule(std::move(start)) {}

  // One decision. Returns false once the rollout is over.
  bool Step() {
    tracker.Refresh();
    const Decision decision = scheduler_.Decide(now);
    most_changed_ = std::max(most_changed_, decisions_++ == 0 ? 0 : decision.before.size());
    for (const size_t index : decision.start) {
      const bool switches = schedule.hosts[index].step == Step::kSwitch;
      if (switches) switched.push_back(schedule.hosts[index].name);
      if (switches) health[index] = Health::kServing;
      EndStep(schedule, index, {.switched = switches}, now);
      scheduler_.OnHostChanged(index);
      tracker.OnStepEnded(index);
    }
    return !decision.over;
  }
  void RunUntilSwitched(size_t hosts) {
    while (switched.size() < hosts && Step()) {
    }
  }
  // After the first decision.
  size_t most_hosts_changed_at_once() const { return most_changed_; }

  Schedule schedule;
  std::vector<Health> health{schedule.hosts.size(), Health::kServing};
  int64_t now = 1000;
  std::atomic<size_t> asked = 0;
  Strings switched;

 private:
  Scheduler scheduler_{schedule};
  size_t decisions_ = 0;
  size_t most_changed_ = 0;

 public:
  HealthTracker tracker{schedule, scheduler_,
                        [this](size_t index) {
                          ++asked;
                          return health[index];
                        },
                        [this] { return now; }};
};

// The last of its hosts is only counted in the budget.
Schedule WithBystander(Schedule schedule) {
  MakeBystander(schedule.hosts.back());
  return schedule;
}

TEST(HealthTracker, ALargeRolloutAsksAndRewritesEachHostAFewTimes) {
  constexpr size_t kHosts = 600;
  Schedule schedule = ScheduleOf(Strings(kHosts), 1);
  for (HostProgress& host : schedule.hosts) host.pool = 1;
  TrackedRollout rollout(schedule);
  while (rollout.Step()) {
  }
  EXPECT_EQ(rollout.switched.size(), kHosts);
  EXPECT_LE(rollout.asked, 5 * kHosts);
  EXPECT_LE(rollout.most_hosts_changed_at_once(), 100U);
}

TEST(HealthTracker, NewsOfAHostThatIsDownStopsALargeRollout) {
  TrackedRollout rollout(WithBystander(ScheduleOf(Strings(100), 1)));
  ASSERT_TRUE(rollout.tracker.follows_hosts());
  rollout.RunUntilSwitched(10);
  rollout.health[99] = Health::kDown;
  rollout.tracker.OnNews(99);
  rollout.RunUntilSwitched(99);
  EXPECT_EQ(rollout.switched.size(), 10U);
  EXPECT_THAT(rollout.schedule.reason, HasSubstr("h100 is out of service"));
}

TEST(HealthTracker, NewsThatComesDuringAHostsTurnIsKept) {
  TrackedRollout rollout(WithBystander(ScheduleOf(Strings(100), 1)));
  rollout.RunUntilSwitched(10);
  ASSERT_TRUE(rollout.schedule.hosts[9].IsMoving());
  rollout.health[9] = Health::kDown;
  rollout.RunUntilSwitched(99);
  EXPECT_LE(rollout.switched.size(), 11U);
  EXPECT_THAT(rollout.schedule.reason, HasSubstr("h10 is out of service"));
}

TEST(HealthTracker, ASmallFleetIsAskedBeforeEachDrainWithNoNews) {
  TrackedRollout rollout(WithBystander(ScheduleOf(Strings(5), 1)));
  rollout.RunUntilSwitched(2);
  rollout.health[4] = Health::kDown;
  rollout.RunUntilSwitched(4);
  EXPECT_THAT(rollout.switched, ElementsAre("h1", "h2"));
}

TEST(HealthTracker, AHostThatCameBackInSilenceIsAskedAgain) {
  TrackedRollout rollout(WithBystander(ScheduleOf(Strings(100), 2)));
  rollout.health[99] = Health::kDown;
  rollout.RunUntilSwitched(10);
  ASSERT_TRUE(rollout.schedule.hosts[99].CountsAsDown());
  rollout.health[99] = Health::kServing;
  rollout.now += 60000;
  rollout.RunUntilSwitched(12);
  EXPECT_FALSE(rollout.schedule.hosts[99].CountsAsDown());
}

TEST(HealthTracker, WaitsForTheBudgetThatAnotherRolloutUses) {
  // With a budget that the playbook sets, and with the default one.
  for (const Schedule& schedule : {ScheduleOf(Strings(4), 1), DefaultSchedule(4)}) {
    TrackedRollout rollout(WithBystander(schedule));
    rollout.tracker.SetOtherUses({{3, {.out_of_service = true, .under_way = true}}});
    for (int i = 0; i < 20; ++i) ASSERT_TRUE(rollout.Step());
    EXPECT_THAT(rollout.switched, ElementsAre());
    EXPECT_EQ(rollout.schedule.hosts[0].why, "max_unavailable is 1, and h4 is out of service");
    rollout.tracker.SetOtherUses({});
    rollout.RunUntilSwitched(3);
    EXPECT_THAT(rollout.switched, ElementsAre("h1", "h2", "h3"));
  }
}

TEST(HealthTracker, DoesNotWaitForAHostThatAnotherRolloutHasLeftDrained) {
  TrackedRollout rollout(WithBystander(ScheduleOf(Strings(4), 1)));
  rollout.tracker.SetOtherUses({{3, {.out_of_service = true}}});
  rollout.RunUntilSwitched(3);
  EXPECT_THAT(rollout.switched, ElementsAre());
  EXPECT_EQ(rollout.schedule.mode, Schedule::Mode::kStopped);
}

TEST(HealthTracker, AHostThatIsDownDoesNotWaitForAnotherRollout) {
  TrackedRollout rollout(WithBystander(DefaultSchedule(4)));
  rollout.health[1] = Health::kDown;
  rollout.tracker.SetOtherUses({{3, {.out_of_service = true, .under_way = true}}});
  for (int i = 0; i < 20; ++i) ASSERT_TRUE(rollout.Step());
  EXPECT_THAT(rollout.switched, ElementsAre("h2"));
}

}  // namespace
}  // namespace gpuform::controller
