#include "controller/sources/pylock.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace gpuform::controller {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Each package as "name version", or the error.
Strings ReadPylockFor(const std::string& platform, const std::string& body,
                      const Strings& extras = {}) {
  const auto packages =
      ParsePylock("lock-version = '1.0'\n" + body, "/srv/app", {platform, "3.12", "2.34"}, extras);
  if (!packages.ok()) return {MessageOf(packages.status())};
  Strings read;
  for (const ProjectPackage& one : *packages)
    read.push_back(one.name + " " + (one.source ? one.source->location : one.version));
  return read;
}

std::string PylockEntry(const std::string& name, const std::string& version,
                        const std::string& marker, const std::string& tag = "py3-none-any") {
  return Format(
      "[[packages]]\nname = '{0}'\nmarker = \"{2}\"\n"
      "wheels = [{{url = 'https://example.com/{0}-{1}-{3}.whl'}}]\n",
      name, version, marker, tag);
}

TEST(Pylock, MarkersAreReadForTheHostAndNotForTheController) {
  const std::string lock = PylockEntry("torch", "2.9", "platform_machine == 'x86_64'") +
                           PylockEntry("torch", "2.8", "platform_machine != 'x86_64'") +
                           PylockEntry("old", "1", "python_full_version < '3.12'");
  EXPECT_THAT(ReadPylockFor("linux-x86_64", lock), ElementsAre("torch 2.9"));
  EXPECT_THAT(ReadPylockFor("linux-sbsa", lock), ElementsAre("torch 2.8"));
}

TEST(Pylock, TakesTheDefaultGroupsAndTheExtrasThatAreAskedFor) {
  const std::string lock = "extras = ['gpu', 'gpu-old']\ndefault-groups = ['default']\n" +
                           PylockEntry("a", "1", "'default' in dependency_groups") +
                           PylockEntry("b", "1", "'dev' in dependency_groups") +
                           PylockEntry("c", "1", "'gpu' in extras");
  EXPECT_THAT(ReadPylockFor("linux-x86_64", lock, {"gpu-old"}), ElementsAre("a 1"));
  EXPECT_THAT(ReadPylockFor("linux-x86_64", lock, {"gpu"}), ElementsAre("a 1", "c 1"));
  EXPECT_THAT(ReadPylockFor("linux-x86_64", lock, {"cpu"}), ElementsAre("it has no extra 'cpu'"));
}

TEST(Pylock, PathsStartAtItsFolder) {
  EXPECT_THAT(
      ReadPylockFor("linux-x86_64", "[[packages]]\nname = 'My_Lib'\ndirectory = {path = '../lib'}"),
      ElementsAre("my-lib /srv/lib"));
}

TEST(Pylock, SaysWhatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"packages = [", "line 2"},
      {"requires-python = '>=3.13'", "it is for Python >=3.13, and the environment has 3.12"},
      {"environments = [\"sys_platform == 'darwin'\"]", "it is for sys_platform == 'darwin'"},
      {PylockEntry("a", "1", "", "cp312-cp312-manylinux_2_28_aarch64"), "another platform"},
      {PylockEntry("a", "1", "", "cp311-cp311-manylinux_2_28_x86_64"), "cp311"},
      {PylockEntry("a", "1", "platform_release > '5'"), "cannot tell whether"},
      {PylockEntry("a", "1", "") + PylockEntry("a", "2", ""), "it has a twice"},
      {"[[packages]]\nname = 'a'\nvcs = {type = 'git', url = 'ssh://example.com/a', commit-id = "
       "'--x'}",
       "'a': it is not a commit"}};
  for (const auto& [body, error] : cases)
    EXPECT_THAT(ReadPylockFor("linux-x86_64", body), ElementsAre(HasSubstr(error)));
}

TEST(GitRequirement, HasItsRevisionAndFolderApartFromItsLogin) {
  const auto one = ParseRequirement(
      "Kernels[fast] @ git+ssh://git@example.com/a/b.git@feature/x#subdirectory=python/ ; os_name "
      "== 'posix'",
      "/");
  ASSERT_TRUE(one.ok()) << one.status();
  EXPECT_EQ(one->location, "git+ssh://git@example.com/a/b.git");
  EXPECT_EQ(one->Line(one->FileName()),
            "kernels[fast] @ b.git@feature/x:python ; os_name == 'posix'");
  EXPECT_EQ(ParseRequirement("git+https://token@example.com/b", "/")->FileName(), "b@HEAD");
  for (const char* bad : {"git+https://example.com/b@--upload-pack=x", "hg+https://example.com/b",
                          "git+https://example.com/b#subdirectory=../x", "git+ext://x/y"})
    EXPECT_FALSE(ParseRequirement(bad, "/").ok()) << bad;
}

}  // namespace
}  // namespace gpuform::controller
