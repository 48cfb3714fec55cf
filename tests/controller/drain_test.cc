#include "controller/rollout/drain.h"

#include <sys/stat.h>

#include "common/folder.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

Drain Script(const std::string& script, uint32_t seconds = 600) {
  const Strings words = {"/bin/sh", "-c", script, "sh", "a b; $HOME"};
  return {words, words, seconds};
}

TEST(Drain, ACommandGetsItsArgumentsAsTheyAreAndKnowsItsHost) {
  Strings said;
  const DrainCall call = {"gpu01", 7, [&](const std::string& line) { said.push_back(line); }};
  EXPECT_TRUE(
      Must(DrainHost(Script(R"(echo "$1"; printf $GPUFORM_HOST/$GPUFORM_ROLLOUT >&2)"), call)));
  EXPECT_THAT(said, ElementsAre("a b; $HOME", "gpu01/7"));
}

TEST(Drain, TenMeansThatSomeoneElseHadDrainedIt) {
  EXPECT_FALSE(Must(DrainHost(Script("exit 10"), {})));
  EXPECT_EQ(IdOf(ReturnHost(Script("exit 10"), {})), "drain.return");
}

TEST(Drain, AFailureQuotesTheLastLine) {
  const Status failed = DrainHost(Script("echo one; echo no such node; exit 3"), {}).status();
  EXPECT_EQ(IdOf(failed), "drain.failed");
  EXPECT_EQ(MessageOf(failed), "it could not be drained: sh exited with status 3: no such node");
}

TEST(Drain, ADeadlineOrAPauseEndsTheCommand) {
  EXPECT_THAT(MessageOf(DrainHost(Script("sleep 600", 1), {}).status()),
              HasSubstr("did not finish within 1 s"));
  std::stop_source pause;
  const DrainCall call = {.on_line = [&](const std::string&) { pause.request_stop(); },
                          .stop = pause.get_token()};
  EXPECT_TRUE(absl::IsCancelled(DrainHost(Script("echo waiting; sleep 600"), call).status()));
}

TEST(Drain, AProgramIsFoundOnPathOrBesideTheInventory) {
  const Scratch scratch;
  const std::string own = scratch.Write("our-drain", "");
  Drain drain = {{"our-drain"}, {"sh"}};
  EXPECT_EQ(IdOf(FindDrainPrograms(drain, Parent(own))), "drain.missing");
  chmod(own.c_str(), 0755);
  Must(FindDrainPrograms(drain, Parent(own)));
  EXPECT_EQ(drain.before[0], RealPath(own));
  EXPECT_TRUE(drain.after[0].ends_with("/bin/sh"));
}

}  // namespace
}  // namespace gpuform::controller
