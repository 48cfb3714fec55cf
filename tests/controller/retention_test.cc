// How long `gpuform serve` keeps its history, whatever is done to the time of day.
#include "controller/rollout/rollout.h"
#include "controller/watch/monitor.h"
#include "controller/watch/retention_clock.h"
#include "tests/support.h"

namespace gpuform::controller::retention_test {
namespace {

constexpr int64_t kDay = int64_t{24} * 3600 * 1000;
constexpr int64_t kRetention = 90 * kDay;
constexpr int64_t kStart = 20000 * kDay;

TEST(RetentionClock, FollowsATimeOfDayThatIsRight) {
  RetentionClock clock = {.time = kStart};
  clock.Advance(kDay, kStart + kDay, kRetention);
  EXPECT_EQ(clock.time, kStart + kDay);
}

TEST(RetentionClock, IgnoresALeapForwardThatIsCorrectedInTime) {
  RetentionClock clock = {.time = kStart};
  clock.Advance(0, kStart + 365 * kDay, kRetention);
  clock.Advance(89 * kDay, kStart + (365 + 89) * kDay, kRetention);
  EXPECT_EQ(clock.time, kStart + 89 * kDay);
  clock.Advance(0, kStart + 89 * kDay, kRetention);
  // A second leap does not inherit the first one's waiting.
  clock.Advance(2 * kDay, kStart + 999 * kDay, kRetention);
  EXPECT_EQ(clock.time, kStart + 91 * kDay);
}

TEST(RetentionClock, CatchesUpWithDowntimeAfterOneRetentionPeriod) {
  RetentionClock clock = {.time = kStart};
  clock.Advance(0, kStart + 10 * kDay, kRetention);
  clock.Advance(kRetention - 1, kStart + 10 * kDay + kRetention - 1, kRetention);
  EXPECT_EQ(clock.time, kStart + kRetention - 1);
  // Only the downtime has been waited out, and not this leap.
  clock.Advance(1, kStart + 999 * kDay, kRetention);
  EXPECT_EQ(clock.time, kStart + 10 * kDay + kRetention);
}

TEST(RetentionClock, IsNeverAheadOfTheTimeOfDay) {
  RetentionClock clock = {.time = kStart};
  clock.Advance(kDay, kStart - 5 * kDay, kRetention);
  EXPECT_EQ(clock.time, kStart - 5 * kDay);
}

// A history that was written a year ago is what a start with the clock a year ahead finds.
class ServeHistory : public ::testing::Test {
 protected:
  void SetUp() override {
    const int64_t last_run = Now() - 365 * kDay;
    Must(Must(ServeStore::Open({scratch_.Path()}))
             ->Save({{.name = "a", .state = v1::Report::VERIFIED, .heard_at = last_run}},
                    {{{last_run - kRetention - kDay, "a", "drifted", "expired"}},
                     {{last_run - kDay, "a", "drifted", "recent"}}}));
  }

  // Runs the monitor once, with the host answering, and returns the history that is left.
  Strings ServeBriefly() const {
    const auto monitor = Must(Monitor::Open(hosts_, {.place = {scratch_.Path()},
                                                     .keep_for = kRetention,
                                                     .keep_events = 100,
                                                     .say = [](const std::string&) {}}));
    monitor->fleet_state().OnHeartbeat(0, Now());
    monitor->RunPeriodicTasks();
    Strings summaries;
    for (const HostEvent& event : monitor->History("", 100)) summaries.push_back(event.summary);
    return summaries;
  }

  const Scratch scratch_;
  const std::vector<Host> hosts_ = {{.name = "a"}};
};

TEST_F(ServeHistory, SurvivesStartsWithTheClockAhead) {
  EXPECT_THAT(ServeBriefly(), ElementsAre("recent"));
  // That run has stored times from the wrong clock, which the next must not trust either.
  EXPECT_THAT(ServeBriefly(), ElementsAre("recent"));
}

}  // namespace
}  // namespace gpuform::controller::retention_test
