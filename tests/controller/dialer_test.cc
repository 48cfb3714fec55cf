// How many connections the dialer attempts at once. The tests give it the time.
#include "controller/watch/dialer.h"

#include <atomic>
#include <semaphore>

#include "tests/support.h"

namespace gpuform::controller {
namespace {

using namespace std::chrono_literals;

// Ten hosts, two at once. An attempt lasts until the test ends it.
class DialerTest : public ::testing::Test {
 protected:
  static constexpr size_t kHosts = 10;

  DialerTest() {
    for (size_t host = 0; host < kHosts; ++host) dialer_.Schedule(host, start_);
  }

  ~DialerTest() override {
    const auto running = static_cast<ptrdiff_t>(dialer_.CountRunning());
    connects_ = false;
    may_end_.release(running);
    for (ptrdiff_t i = 0; i < running; ++i) has_ended_.acquire();
  }

  size_t RunningAt(std::chrono::milliseconds time) {
    dialer_.Advance(start_ + time);
    return dialer_.CountRunning();
  }

  void ConnectOne() {
    may_end_.release();
    has_ended_.acquire();
  }

 private:
  StatusOr<std::unique_ptr<AgentClient>> Connect() {
    may_end_.acquire();
    if (connects_) return std::unique_ptr<AgentClient>();
    return Unavailable("the test has ended");
  }

  const Dialer::Clock::time_point start_ = Dialer::Clock::now();
  std::atomic<bool> connects_ = true;
  std::counting_semaphore<> may_end_{0};
  std::counting_semaphore<> has_ended_{0};
  Dialer dialer_{std::vector<Host>(kHosts), [this](const Host&) { return Connect(); }, 2,
                 [this] { has_ended_.release(); }};
};

TEST_F(DialerTest, HostsThatDoNotAnswerMakeRoomForOthers) {
  EXPECT_EQ(RunningAt(0ms), 2);
  EXPECT_EQ(RunningAt(900ms), 2);
  EXPECT_EQ(RunningAt(1100ms), 4);
  EXPECT_EQ(RunningAt(2200ms), 6);
}

TEST_F(DialerTest, NoRoomIsMadeWhileLiveHostsAreSlowToo) {
  EXPECT_EQ(RunningAt(0s), 2);
  ConnectOne();
  EXPECT_EQ(RunningAt(20s), 2);
  EXPECT_EQ(RunningAt(30s), 2);
  // One slow success must not hold up a fleet of dead hosts for good.
  EXPECT_EQ(RunningAt(81s), 4);
}

}  // namespace
}  // namespace gpuform::controller
