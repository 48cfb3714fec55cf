#include <sys/stat.h>

#include "common/catalogue.h"
#include "controller/rollout/store.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

Rollout WithSecret() {
  Rollout rollout;
  rollout.schedule.hosts.push_back({.phase = Phase::kStaging});
  rollout.members.emplace_back().set_request("hash");
  rollout.requests["hash"].mutable_stack()->set_name("hunter2");
  return rollout;
}

TEST(RolloutStore, KeepsStacksPrivateAndOnlyWhileTheyAreNeeded) {
  const Scratch scratch;
  const std::string file = scratch.Path("state/rollouts.db");
  RolloutStore store = Must(RolloutStore::Open(scratch.Path("state")));
  Rollout rollout = WithSecret();
  Must(store.Create(rollout));
  EXPECT_EQ(Must(store.Load(rollout.id)).requests["hash"].stack().name(), "hunter2");
  struct stat info{};
  stat(file.c_str(), &info);
  EXPECT_EQ(info.st_mode & 0777, 0600);

  rollout.schedule.mode = Schedule::Mode::kEnded;
  Must(store.Save(rollout));
  EXPECT_TRUE(Must(store.LoadOpen()).empty());
  EXPECT_FALSE(StrContains(Must(ReadFile(file)), "hunter2"));
}

TEST(RolloutStore, ARolloutHasOneControllerAtATime) {
  const Scratch scratch;
  RolloutStore second = Must(RolloutStore::Open(scratch.Path("state")));
  Rollout rollout = WithSecret();
  {
    RolloutStore first = Must(RolloutStore::Open(scratch.Path("state")));
    Must(first.Create(rollout));
    EXPECT_TRUE(second.IsLive(rollout.id));
    EXPECT_FALSE(second.Control(rollout.id));
  }
  EXPECT_FALSE(second.IsLive(rollout.id));
  EXPECT_TRUE(second.Control(rollout.id));
}

TEST(RolloutStore, ANewerOrDamagedFileIsNamed) {
  const Scratch scratch;
  Must(
      Must(Database::Open(scratch.Path("rollouts.db"), true, "")).Execute("PRAGMA user_version=9"));
  EXPECT_EQ(IdOf(RolloutStore::Open(scratch.Path(".")).status()), Name(FindingId::kStateNewer));
  scratch.Write("rollouts.db", std::string(9000, 'x'));
  EXPECT_EQ(IdOf(RolloutStore::Open(scratch.Path(".")).status()), Name(FindingId::kStateCorrupt));
}

TEST(RolloutStore, WorksInMemoryWhereItCannotWrite) {
  const Scratch scratch;
  RolloutStore store = Must(RolloutStore::Open(scratch.Write("file", "") + "/state"));
  Rollout rollout = WithSecret();
  Must(store.Create(rollout));
  EXPECT_FALSE(store.unsaved().ok());
}

}  // namespace
}  // namespace gpuform::controller
