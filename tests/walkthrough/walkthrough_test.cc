// The resource of docs/architecture.md's walk-through, under the real engine. Only nvidia-smi is a
// stand-in.
#include <sys/stat.h>

#include "agent/engine/engine.h"
#include "agent/host/machine.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

// Keeps the mode in a file beside itself. Once it has turned the mode on, it runs the file `then`.
constexpr char kNvidiaSmi[] = R"sh(#!/bin/sh
cd "$(dirname "$0")"
case $1 in
  --persistence-mode=1) echo Enabled >mode; . ./then ;;
  --persistence-mode=0) echo Disabled >mode ;;
  *) cat mode ;;
esac
)sh";

class WalkThrough : public testing::Test {
 protected:
  WalkThrough() {
    chmod(scratch_.Write("usr/bin/nvidia-smi", kNvidiaSmi).c_str(), 0755);
    scratch_.Write("usr/bin/mode", "Disabled\n");
    scratch_.Write("usr/bin/then", "");
    wanted_.mutable_stack()->set_name("test");
    wanted_.mutable_stack()->set_platform(kPlatform);
  }

  v1::Report Apply() const {
    v1::ApplyRequest request;
    *request.mutable_request() = wanted_;
    request.set_token(engine_.Plan(wanted_).plan().token());
    return engine_.Apply(request, {"test", [](const auto&) {}, [] { return false; }});
  }

  std::string Mode() const { return Must(ReadFile(scratch_.Path("usr/bin/mode"))); }

  Scratch scratch_;
  Engine engine_{Layout::Below(scratch_.Path())};
  v1::PlanRequest wanted_;
};

TEST_F(WalkThrough, TheStepIsPlannedAndTakenOnce) {
  const v1::Report planned = engine_.Plan(wanted_);
  ASSERT_EQ(planned.changes_size(), 1);
  EXPECT_EQ(planned.changes(0).summary(), "turn persistence mode on");
  EXPECT_EQ(Mode(), "Disabled\n");
  EXPECT_EQ(Apply().outcome(), v1::Report::CHANGED);
  EXPECT_EQ(Mode(), "Enabled\n");
  EXPECT_EQ(Apply().outcome(), v1::Report::UNCHANGED);
}

TEST_F(WalkThrough, AFailedChangeUndoesTheStep) {
  scratch_.Write("usr/bin/then", "exit 1\n");
  EXPECT_EQ(Apply().outcome(), v1::Report::ROLLED_BACK);
  EXPECT_EQ(Mode(), "Disabled\n");
}

TEST_F(WalkThrough, RecoveryUndoesTheStepOfAKilledAgent) {
  scratch_.Write("usr/bin/then", "kill -KILL $PPID\n");
  EXPECT_EXIT(Apply(), testing::KilledBySignal(SIGKILL), "");
  ASSERT_EQ(Mode(), "Enabled\n");
  EXPECT_EQ(engine_.Recover("test", false).outcome(), v1::Report::ROLLED_BACK);
  EXPECT_EQ(Mode(), "Disabled\n");
}

}  // namespace
}  // namespace gpuform::agent
