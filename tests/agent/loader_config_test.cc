#include "agent/inspect/loader_config.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace {

TEST(LoaderCache, AgreesWithLdconfigOnThisMachine) {
  LoaderCache expected;
  for (const std::string& line : Split(Must(Tool({"ldconfig", "-p"})), "\n")) {
    const bool own_kind = StrContains(line, "x86-64") || StrContains(line, "AArch64");
    const Strings words = Split(line, " \t");
    if (own_kind && !StrContains(line, "hwcap")) expected.emplace(words.front(), words.back());
  }
  ASSERT_TRUE(expected.contains("libc.so.6"));
  EXPECT_EQ(Must(ReadLoaderCache("/etc/ld.so.cache")), expected);
}

TEST(LoaderCache, ACutOneIsAnError) {
  const Scratch scratch;
  const std::string whole = Must(ReadFile("/etc/ld.so.cache"));
  for (const size_t size : {size_t{0}, size_t{30}, size_t{100}, whole.size() / 2}) {
    EXPECT_FALSE(ReadLoaderCache(scratch.Write("cache", whole.substr(0, size))).ok()) << size;
  }
}

TEST(LoaderConf, APendingFileTakesItsPlaceInTheOrder) {
  const Scratch scratch;
  scratch.Write("d/000_cuda.conf", "/nvidia # theirs\n");
  scratch.Write("d/skipped.txt", "/skipped\n");
  const std::string conf = scratch.Write("ld.so.conf", "/first\ninclude d/*.conf\n");
  Strings folders = ConfiguredFolders(conf, {{scratch.Path("d/00-gpuform.conf"), "/ours\n"}});
  folders.resize(3);
  EXPECT_THAT(folders, ElementsAre("/first", "/ours", "/nvidia"));
}

}  // namespace
}  // namespace gpuform::agent
