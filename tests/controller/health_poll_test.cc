#include "controller/rollout/health_poll.h"

#include <mutex>

#include "controller/rollout/health.h"
#include "tests/controller/schedule_fixtures.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

TEST(HealthPoll, AsksHostsOutsideTheChangeOnlyUntilOneServes) {
  // Changes only the first of 100 hosts, while the next `down` are down.
  const auto count_asked = [](size_t down, Schedule& schedule) {
    schedule = DefaultSchedule(100);
    for (size_t i = 1; i < 100; ++i) MakeBystander(schedule.hosts[i]);
    std::mutex mutex;
    size_t asked = 0;
    Scheduler scheduler(schedule);
    PollHealth(scheduler, HostsToAskFirst(schedule), 1, [&](size_t index) {
      const std::lock_guard lock(mutex);
      ++asked;
      return index >= 1 && index <= down ? Health::kDown : Health::kServing;
    });
    return asked;
  };
  Schedule schedule;
  EXPECT_EQ(count_asked(0, schedule), 2U);
  EXPECT_LE(count_asked(5, schedule), 12U);
  EXPECT_THAT(PredictedSwitches(schedule), ElementsAre("h1"));
  EXPECT_EQ(count_asked(99, schedule), 100U);
  EXPECT_THAT(PredictedSwitches(schedule), ElementsAre(HasSubstr("last host")));
}

TEST(HealthPoll, AHostWhoseAgentIsTooOldToAskCountsAsDown) {
  EXPECT_EQ(HealthFromError(Refused("too old").Id(FindingId::kAgentVersion)).state,
            Health::kPresumedDown);
  EXPECT_EQ(HealthFromError(Refused("no role").Id(FindingId::kTlsRole)).state, Health::kUnknown);
}

}  // namespace

}  // namespace gpuform::controller
