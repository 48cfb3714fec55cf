#include "common/page_cache.h"

#include <fcntl.h>

#include "common/sha256.h"
#include "tests/support.h"

namespace gpuform {
namespace {

std::string Meminfo(uint64_t total_gib, uint64_t free_mib) {
  return Format("MemTotal:       {} kB\nMemFree:        {} kB\nMemAvailable:   {} kB\n",
                total_gib << 20, free_mib << 10, total_gib << 19);
}

TEST(PageCache, MemoryThatHoldsCachedFilesIsNotFree) {
  EXPECT_TRUE(IsShortOfMemory(Meminfo(16, 900)));
  EXPECT_FALSE(IsShortOfMemory(Meminfo(16, 1100)));
  EXPECT_TRUE(IsShortOfMemory(Meminfo(1024, 20000)));
  EXPECT_FALSE(IsShortOfMemory(Meminfo(1024, 40000)));
  EXPECT_FALSE(IsShortOfMemory(""));
}

TEST(PageCache, AFileOfSeveralWindowsIsWrittenAndReadWhole) {
  const Scratch scratch;
  const std::string path = scratch.Path("large");
  const Fd file = Must(OpenFile(path, O_WRONLY | O_CREAT, 0600));
  BulkWriter writer(file.get(), path, BulkFile::kUnpacked);
  Sha256 written;
  for (char letter = 'a'; letter <= 'g'; ++letter) {
    const std::string piece(3'000'001, letter);
    written.Add(piece);
    Must(writer.Write(piece));
  }
  Must(writer.Finish());
  EXPECT_EQ(Must(Sha256OfBulkFile(path)), written.Finish());
}

}  // namespace
}  // namespace gpuform
