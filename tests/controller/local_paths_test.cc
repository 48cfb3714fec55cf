#include "controller/rollout/local_paths.h"

#include <sys/stat.h>

#include "tests/controller/schedule_fixtures.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace local_paths_test {

// One host that waits in a rollout of Alice's, whose files are not on this machine.
class LocalPathsTest : public ::testing::Test {
 protected:
  void SetUp() override {
    rollout_.order.set_actor("alice@laptop");
    rollout_.schedule = DefaultSchedule(1);
    host().has_drain_commands = true;
    Store({"/home/alice/fleet/hook", "before"}, {"/home/alice/fleet/hook", "after"});
    chmod(hook_.c_str(), 0755);
  }

  void Store(const Strings& before, const Strings& after) {
    *(rollout_.members = {{}})[0].mutable_address() =
        AddressOf({.name = "h1",
                   .ssh = {.user = "alice", .identity = "/home/alice/key"},
                   .drain = {before, after}});
  }

  Status Adapt(const std::vector<Host>& inventory, const std::string& actor = "bob@desk") {
    return AdaptPathsToThisMachine(rollout_, inventory, Parent(hook_), actor);
  }

  HostProgress& host() { return rollout_.schedule.hosts[0]; }
  Host Adapted() const { return HostAt(rollout_.members[0].address()); }

  Scratch scratch_;
  const std::string hook_ = RealPath(scratch_.Write("hook", "")).value_or("");
  Host listed_ = {.name = "h1",
                  .ssh = {.user = "bob", .identity = "~/key"},
                  .drain = {{hook_, "before"}, {hook_, "after"}}};
  Rollout rollout_;
};

TEST_F(LocalPathsTest, AColleaguesInventoryGivesTheProgramsAndTheLogin) {
  Must(Adapt({listed_}));
  EXPECT_THAT(Adapted().drain.after, ElementsAre(hook_, "after"));
  EXPECT_EQ(Adapted().ssh.user, "bob");
  EXPECT_EQ(Adapted().ssh.identity, "~/key");
}

TEST_F(LocalPathsTest, WithNoInventoryAProgramIsFoundOnPathAndAMissingKeyIsDropped) {
  Store({"/home/alice/bin/env", "drain"}, {});
  Must(Adapt({}));
  EXPECT_THAT(Adapted().drain.before, ElementsAre(::testing::EndsWith("/bin/env"), "drain"));
  EXPECT_TRUE(Exists(Adapted().drain.before[0]));
  EXPECT_EQ(Adapted().ssh.identity, "");
}

TEST_F(LocalPathsTest, AnotherFleetsHostOrAnotherProgramIsNoStandIn) {
  Host elsewhere = listed_;
  elsewhere.address = "h1.other.example.com";
  Host other_program = listed_;
  other_program.drain.before = {"true"};
  for (const Host& listed : {elsewhere, other_program}) {
    const Status refused = Adapt({listed});
    EXPECT_EQ(IdOf(refused), "drain.missing");
    EXPECT_THAT(Said(refused), HasSubstr("/home/alice/fleet/hook for h1"));
  }
}

TEST_F(LocalPathsTest, OnlyAColleaguesArgumentsReplaceThoseOfACommandThatCanBeRun) {
  Store({"/usr/bin/env", "KUBECONFIG=/home/alice/config"}, {});
  listed_.drain.before = {"env", "KUBECONFIG=/home/bob/config"};
  Must(Adapt({listed_}, "alice@laptop"));
  EXPECT_EQ(Adapted().drain.before[1], "KUBECONFIG=/home/alice/config");
  Must(Adapt({listed_}));
  EXPECT_EQ(Adapted().drain.before[1], "KUBECONFIG=/home/bob/config");

  listed_.drain.before = {"env", "KUBECONFIG=/home/alice/config"};
  listed_.ssh.user = "alice";
  Must(Adapt({listed_}, "alice@laptop"));
  EXPECT_EQ(Adapted().drain.before[1], "KUBECONFIG=/home/alice/config") << "she has it back";
  EXPECT_EQ(Adapted().ssh.user, "alice");
}

TEST_F(LocalPathsTest, AnAbortNeedsOnlyToReturnTheHostsThatAreDrained) {
  rollout_.schedule.goal = Schedule::Goal::kAbort;
  EXPECT_TRUE(Adapt({}).ok());
  host().drain = DrainState::kDrained;
  EXPECT_EQ(IdOf(Adapt({})), "drain.missing");
}

}  // namespace local_paths_test
}  // namespace gpuform::controller
