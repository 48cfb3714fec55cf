#include "controller/rollout/estimate.h"

#include "tests/controller/schedule_fixtures.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

class Estimate : public ::testing::Test {
 protected:
  static constexpr uint64_t kGiB = 1 << 30;

  // Each host restarts a service, and takes a GiB.
  void PlanFor(const Strings& kinds, uint32_t max_unavailable) {
    rollout_ = {.schedule = ScheduleOf(kinds, max_unavailable)};
    rollout_.order.set_playbook("serve");
    rollout_.members.resize(kinds.size());
    for (rollout::Member& member : rollout_.members) {
      member.mutable_agreed()->add_restarts("model.service");
      member.mutable_agreed()->set_disk_bytes(kGiB);
    }
  }

  // An earlier turn like those, which took 10 s to stage.
  rollout::Pace& AddTurn(uint32_t id, const std::string& kind, int64_t switch_seconds,
                         const std::string& playbook = "serve") {
    rollout::Entry& entry = history_.emplace_back();
    entry.set_rollout(id);
    entry.mutable_order()->set_verb(kApplyVerb);
    entry.mutable_order()->set_playbook(playbook);
    rollout::Pace& pace = *entry.mutable_pace();
    pace.set_kind(kind);
    pace.set_bytes(kGiB);
    pace.set_restarts(true);
    pace.set_stage_ms(10000);
    pace.set_switch_ms(switch_seconds * 1000);
    return pace;
  }

  // -1 if there is no estimate.
  int64_t Seconds() const {
    const auto estimate = EstimateRollout(rollout_, history_);
    return estimate ? estimate->milliseconds / 1000 : -1;
  }
  std::string Text() const { return EstimateText(EstimateRollout(rollout_, history_)); }

  Rollout rollout_;
  std::vector<rollout::Entry> history_;
};

TEST_F(Estimate, IsNotMadeWithoutALikeTurnNorForARolloutThatWouldStop) {
  PlanFor({"a", "a"}, 1);
  EXPECT_EQ(Text(), "");
  history_.emplace_back().mutable_order()->set_verb(kApplyVerb);
  AddTurn(1, "a", 1).set_restarts(false);
  AddTurn(2, "a", 500).set_reboots(true);
  EXPECT_EQ(Text(), "");
  AddTurn(3, "a", 100);
  EXPECT_EQ(Seconds(), 210);
  MakeBystander(rollout_.schedule.hosts[1]);
  rollout_.schedule.hosts[1].health = Health::kDown;
  EXPECT_EQ(Text(), "");
}

TEST_F(Estimate, FollowsTheCanaryItsSoakTheBudgetAndTheWaves) {
  AddTurn(7, "a", 100);
  PlanFor(Strings(7, "a"), 3);
  rollout_.schedule.soak_seconds = 600;
  EXPECT_EQ(Text(), "estimate: about 15m10s, going by 1 host change in rollout 7\n");
  rollout_.schedule.wave_size = 2;
  EXPECT_EQ(Seconds(), 10 + 100 + 600 + 3 * 100);
}

TEST_F(Estimate, AReplicaTakesAsLongAsItsSlowestHost) {
  AddTurn(1, "a", 100);
  AddTurn(1, "b", 30);
  PlanFor({"a", "b", "a", "b"}, 2);
  for (size_t i = 0; i < 4; ++i) rollout_.schedule.hosts[i].replica = i < 2 ? "one" : "two";
  EXPECT_EQ(Seconds(), 10 + 2 * 100);
}

TEST_F(Estimate, PrefersThePlaybookThenTheKindThenTheLatestRollouts) {
  PlanFor({"a"}, 1);
  AddTurn(1, "a", 900, "other");
  EXPECT_THAT(Text(), AllOf(HasSubstr("15m10s"), HasSubstr("other playbooks")));
  AddTurn(2, "b", 500);
  EXPECT_THAT(Text(), AllOf(HasSubstr("8m30s"), HasSubstr("other kinds")));
  uint32_t id = 2;
  for (const int64_t seconds : {1000, 1000, 20, 3000, 30}) AddTurn(++id, "a", seconds);
  EXPECT_EQ(Text(), "estimate: about 40s, going by 3 host changes in rollouts 5, 6, 7\n");
}

TEST_F(Estimate, ScalesStagingByItsSizeButNotFromATinyChange) {
  PlanFor({"a"}, 1);
  AddTurn(1, "a", 100).set_bytes(1000);
  EXPECT_THAT(Text(), AllOf(HasSubstr("1m40s"), HasSubstr("building come on top")));
  AddTurn(2, "a", 100).set_bytes(kGiB / 8);
  EXPECT_EQ(Seconds(), 80 + 100);
}

TEST_F(Estimate, DoesNotScaleStagingDownToAFarSmallerChange) {
  PlanFor({"a"}, 1);
  rollout_.members[0].mutable_agreed()->set_disk_bytes(43 << 20);
  AddTurn(1, "a", 100);
  EXPECT_THAT(Text(), AllOf(HasSubstr("1m40s"), HasSubstr("building come on top")));
}

TEST_F(Estimate, WithSharedCachesTheCanarysTimeIsNotTheOthers) {
  PlanFor(Strings(5, "a"), 1);
  rollout_.schedule.shares_caches = true;
  AddTurn(1, "a", 600);
  EXPECT_THAT(Text(), AllOf(HasSubstr("50m10s"), HasSubstr("Shared caches may shorten it")));
  for (int i = 0; i < 9; ++i) AddTurn(1, "a", 30).set_gets_caches(true);
  EXPECT_EQ(Seconds(), 10 + 600 + 4 * 30);
  rollout_.schedule.shares_caches = false;
  EXPECT_EQ(Seconds(), 10 + 5 * 600);
}

TEST_F(Estimate, AColdStartGoesByEarlierColdStarts) {
  PlanFor({"a"}, 1);
  AddTurn(1, "a", 600).set_starts_cold(true);
  AddTurn(2, "a", 30);
  EXPECT_EQ(Seconds(), 10 + 30);
  rollout_.members[0].mutable_agreed()->set_starts_cold(true);
  EXPECT_EQ(Seconds(), 10 + 600);
}

TEST_F(Estimate, CountsDrainsOnlyForHostsThatHaveThem) {
  PlanFor({"a"}, 1);
  rollout::Pace& drained = AddTurn(1, "a", 100);
  drained.set_drains(true);
  drained.set_drain_ms(1000000);
  drained.set_return_ms(5000);
  EXPECT_EQ(Seconds(), 110);
  rollout_.schedule.hosts[0].has_drain_commands = true;
  EXPECT_EQ(Seconds(), 1115);
  drained.set_drains(false);
  EXPECT_THAT(Text(), AllOf(HasSubstr("1m50s"), HasSubstr("drains come on top")));
}

}  // namespace
}  // namespace gpuform::controller
