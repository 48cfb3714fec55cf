#include "agent/host/deadline.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace {

TEST(Deadline, ACallThatHangsIsLeftBehind) {
  std::promise<void> release;
  const auto hangs = [released = release.get_future().share()] {
    released.wait();
    return 1;
  };
  EXPECT_EQ(WithinDeadline(std::chrono::seconds(0), hangs), std::nullopt);
  release.set_value();
  EXPECT_EQ(WithinDeadline(std::chrono::seconds(60), hangs), 1);
}

}  // namespace
}  // namespace gpuform::agent
