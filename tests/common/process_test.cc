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

TEST(Process, TheLoginToTheDatabaseIsNotHandedOn) {
  setenv("PGPASSWORD", "hunter2", 1);
  EXPECT_TRUE(Contains(InheritedEnvironment(), "PGPASSWORD=hunter2")) << "it is not for gpuform";
  setenv("GPUFORM_DATABASE", "postgresql://alice:hunter2@db.example.com/gpuform", 1);
  EXPECT_FALSE(StrContains(Join(InheritedEnvironment()), "hunter2"));
  unsetenv("GPUFORM_DATABASE");
  unsetenv("PGPASSWORD");
}

TEST(Process, EndsAProgramThatHangs) {
  const Command hangs = {.arguments = {"/bin/sleep", "600"}, .deadline = std::chrono::seconds(1)};
  EXPECT_THAT(Said(gpuform::Run(hangs)), HasSubstr("did not finish within 1 s"));
}

}  // namespace
}  // namespace gpuform
