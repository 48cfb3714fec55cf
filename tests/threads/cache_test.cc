#include "controller/sources/cache.h"

#include <fcntl.h>

#include <atomic>

#include "common/parallel.h"
#include "common/sha256.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

TEST(SharedCache, DownloadsOnceForManyThreads) {
  const Scratch scratch;
  const std::string content(1 << 20, 'x');
  const Address address = {"file://" + scratch.Write("archive", content)};
  const Fd log = Must(OpenFile(scratch.Write("log", ""), O_WRONLY));
  Progress progress(log.get());
  const Cache cache(scratch.Path("cache"), progress);
  std::atomic<uint64_t> downloaded = 0;
  InParallel(8, 8, [&](size_t i) {
    Progress::Task task(progress, std::to_string(i));
    task.SetStatus("fetching");
    downloaded += Must(cache.Fetch(Sha256Of(content), "archive", [&] { return address; }));
    task.Advance(1, 1);
  });
  EXPECT_EQ(downloaded, content.size());
}

}  // namespace
}  // namespace gpuform::controller
