#include "common/process.h"

#include "tests/support.h"

namespace gpuform {
namespace {

TEST(Process, ArgumentsStayText) {
  EXPECT_EQ(Must(Tool({"printf", "%s", "$(id) `id`; *"})), "$(id) `id`; *");
}

TEST(Process, GivesInputAndCollectsBothOutputs) {
  const std::string input(1 << 20, 'x');
  const ProcessResult done = Must(gpuform::Run(
      {.arguments = {"/bin/sh", "-c", "/bin/cat; echo oops >&2; exit 3"}, .input = input}));
  EXPECT_TRUE(done.output == input);
  EXPECT_EQ(done.errors, "oops\n");
  EXPECT_EQ(done.exit_status, 3);
}

TEST(Process, EndsAProgramThatHangs) {
  const Command hangs = {.arguments = {"/bin/sleep", "600"}, .deadline = std::chrono::seconds(1)};
  EXPECT_THAT(Said(gpuform::Run(hangs)), HasSubstr("did not finish within 1 s"));
}

}  // namespace
}  // namespace gpuform
