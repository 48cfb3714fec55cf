#include "agent/host/entry.h"

#include "agent/host/node_lock.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

stored::Step StepOf(const std::string& path, const stored::Entry& before,
                    const stored::Entry& after) {
  stored::Step step;
  step.set_path(path);
  *step.mutable_before() = before;
  *step.mutable_after() = after;
  return step;
}

TEST(Entry, EveryStepCanBeUndoneWhetherOrNotItWasMade) {
  const std::vector<stored::Entry> kinds = {{}, LinkEntry("a"), FileEntry("b"), FolderEntry()};
  for (const auto& before : kinds) {
    for (const auto& after : kinds) {
      const Scratch scratch;
      const stored::Step step = StepOf(scratch.Path("x"), before, after);
      const auto is = [&](const auto& entry) {
        return SameEntry(Must(ReadEntry(step.path())), entry);
      };
      SCOPED_TRACE(step.ShortDebugString());
      EXPECT_TRUE(TakeStep(StepOf(step.path(), {}, before)).ok());
      EXPECT_TRUE(UndoStep(step).ok() && is(before));
      EXPECT_TRUE(TakeStep(step).ok() && is(after));
      EXPECT_TRUE(UndoStep(step).ok() && UndoStep(step).ok() && is(before));
    }
  }
}

TEST(Entry, AFolderThatWasOnlyMovedAsideComesBack) {
  const Scratch scratch;
  scratch.Write("kept/notes", "precious");
  stored::Entry kept;
  kept.set_kept_at(scratch.Path("kept"));
  EXPECT_EQ(Said(UndoStep(StepOf(scratch.Path("cuda"), kept, LinkEntry("new")))), "ok");
  EXPECT_EQ(Must(ReadFile(scratch.Path("cuda/notes"))), "precious");
}

TEST(Entry, AnUndoLeavesWhatSomeoneElsePutThere) {
  const Scratch scratch;
  const std::string path = scratch.Write("x", "theirs");
  EXPECT_EQ(Said(UndoStep(StepOf(path, {}, LinkEntry("ours")))), "ok");
  EXPECT_EQ(Must(ReadFile(path)), "theirs");
}

TEST(NodeLock, HoldsWithinOneProcessAndNamesItsHolder) {
  const Scratch scratch;
  const std::string path = scratch.Path("lock");
  {
    const NodeLock lock = Must(NodeLock::Acquire(path, "the first"));
    EXPECT_THAT(Said(NodeLock::Acquire(path, "the second")), HasSubstr("by the first"));
    EXPECT_THAT(Said(NodeLock::CheckFree(path)), HasSubstr("by the first"));
  }
  EXPECT_EQ(Said(NodeLock::CheckFree(path)), "ok");
}

}  // namespace
}  // namespace gpuform::agent
