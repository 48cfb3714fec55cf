#include "controller/sources/origins.h"

#include <fcntl.h>

#include "common/sha256.h"
#include "controller/sources/python_request.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace origins_test {

constexpr char kLinux[] = "linux-x86_64";

// A lock with one toolkit's archive and two wheels, each of which is in a folder of its own.
class OriginsTest : public ::testing::Test {
 protected:
  void SetUp() override {
    scratch_.Write("mirror/cudart/cudart.tar.xz", "toolkit");
    spec_.stack.add_toolkits()->set_source("nvidia");
    spec_.toolkits.push_back({.mirror = scratch_.Path("mirror")});
    lock::Platform& platform = *lock_.add_toolkits()->add_platforms();
    platform.set_name(kLinux);
    platform.add_artifacts()->set_file("cudart/cudart.tar.xz");
    platform.mutable_artifacts(0)->set_sha256(Sha256Of("toolkit"));

    scratch_.Write("links/listed-1.0-py3-none-any.whl", "listed");
    const std::string direct = scratch_.Write("own/direct-1.0-py3-none-any.whl", "direct");
    spec_.stack.add_python()->set_name("model");
    spec_.python.push_back(
        {.name = "model",
         .packages = {{.name = "listed"}, {.name = "direct", .location = "file://" + direct}},
         .places = {.no_index = true,
                    .find_links = {"/home/alice/wheels", scratch_.Path("links")}}});
    lock::Python& entry = *lock_.add_python();
    *entry.mutable_request() = Must(PythonRequestOf(spec_.python[0], cache_));
    entry.add_platforms()->set_name(kLinux);
    for (const std::string name : {"listed", "direct"}) {
      lock::Wheel& wheel = *entry.mutable_platforms(0)->add_wheels();
      wheel.set_name(name);
      wheel.set_file(name + "-1.0-py3-none-any.whl");
      wheel.set_sha256(Sha256Of(name));
    }
    builder_.Add(spec_, kLinux);
  }

  Scratch scratch_;
  Fd nowhere_ = Must(OpenFile("/dev/null", O_WRONLY));
  Progress progress_{nowhere_.get()};
  const Cache cache_{scratch_.Path("cache"), progress_};
  StackSpec spec_;
  lock::File lock_;
  OriginsBuilder builder_{lock_, cache_};
};

TEST_F(OriginsTest, AnEmptyCacheIsFilledWithNoPlaybookOrLock) {
  OriginFetcher fetcher(builder_.origins(), cache_);
  for (const std::string content : {"toolkit", "listed", "direct"}) {
    EXPECT_EQ(Said(fetcher.Fetch(Sha256Of(content))), "ok");
    EXPECT_EQ(ReadFile(cache_.Path(Sha256Of(content))).value_or(""), content);
  }
  EXPECT_TRUE(absl::IsNotFound(fetcher.Fetch(Sha256Of("another"))));
}

TEST_F(OriginsTest, AFileThatHasChangedAtItsSourceIsRefused) {
  scratch_.Write("mirror/cudart/cudart.tar.xz", "replaced");
  const Status refused = OriginFetcher(builder_.origins(), cache_).Fetch(Sha256Of("toolkit"));
  EXPECT_EQ(IdOf(refused), "artifact.hash");
  EXPECT_FALSE(Exists(cache_.Path(Sha256Of("toolkit"))));
}

TEST_F(OriginsTest, HostsWithTheSameStackAddNothing) {
  builder_.Add(spec_, kLinux);
  EXPECT_EQ(builder_.origins().archives_size(), 1);
  EXPECT_EQ(builder_.origins().environments_size(), 1);
}

}  // namespace origins_test
}  // namespace gpuform::controller
