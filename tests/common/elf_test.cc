// ELF files that no linker would write, or that change while they are read.
#include "common/elf.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <thread>

#include "common/file.h"
#include "common/unpack.h"
#include "tests/crafted_elf.h"
#include "tests/limits.h"

namespace gpuform {
namespace {

TEST(InputLimitsElfDeathTest, NamesThatShareOneLongText) {
  const Scratch scratch;
  EXPECT_EQ(Must(ElfFile::Open(scratch.Write("a", LibraryThatNeeds(500, 2000)))).needed().size(),
            500U);
  const std::string path = scratch.Write("b", LibraryThatNeeds(32000, 1 << 20));
  ExpectRefused([&] { return Said(ElfFile::Open(path)); }, "over 1 MiB of names");
}

TEST(InputLimitsElfDeathTest, AnArchiveOfLibrariesWithManyNames) {
  const Scratch scratch;
  std::vector<Member> members(300, {.content = LibraryThatNeeds(1000, 1000)});
  for (size_t i = 0; i < members.size(); ++i) members[i].name = Format("top/lib/lib{}.so", i);
  const std::string archive = scratch.Archive("a.tar.xz", members);
  ExpectRefused([&] { return Said(Unpack(archive, {}, scratch.Path())); },
                "list of files and libraries is over 64.0 MiB");
}

// Opening a socket fails, so the message tells whether that was tried.
TEST(ElfFile, WhatIsNoRegularFileIsNotOpened) {
  const Scratch scratch;
  ASSERT_EQ(mknod(scratch.Path("a.so").c_str(), S_IFSOCK | 0644, 0), 0);
  EXPECT_THAT(Said(ElfFile::Open(scratch.Path("a.so"))), HasSubstr("is not a regular file"));
}

TEST(MappedFile, APartThatIsCutOffReadsAsZerosAndIsReported) {
  const Scratch scratch;
  const std::string path = scratch.Write("a", std::string(1 << 20, 'a'));
  const MappedFile file = Must(MappedFile::Open(path));
  char last = 0;
  const auto read = [&] { last = file.bytes().back(); };
  EXPECT_TRUE(file.Read(read));
  EXPECT_EQ(last, 'a');
  ASSERT_EQ(truncate(path.c_str(), 1), 0);
  EXPECT_FALSE(file.Read(read));
  EXPECT_EQ(last, 0);
}

TEST(InputLimitsElfDeathTest, AFaultInAnotherMappingStillEndsTheProcess) {
  const Scratch scratch;
  const MappedFile guarded = Must(MappedFile::Open(scratch.Write("a", "a")));
  const MappedFile other = Must(MappedFile::Open(scratch.Write("b", "b")));
  ASSERT_EQ(truncate(scratch.Path("b").c_str(), 0), 0);
  EXPECT_EXIT(_exit(guarded.Read([&] { _exit(other.bytes()[0]); })),
              testing::KilledBySignal(SIGBUS), "");
}

TEST(ElfFile, OneThatIsRewrittenWhileItIsOpenedIsAnError) {
  const Scratch scratch;
  const std::string library = LibraryThatNeeds(30000, 8);
  const std::string path = scratch.Write("a", library);
  const Fd file = Must(OpenFile(path, O_WRONLY));
  const std::jthread writer([&](const std::stop_token& stop) {
    for (bool cuts = true; !stop.stop_requested(); cuts = !cuts) {
      if ((cuts ? ftruncate(file.get(), 0)
                : pwrite(file.get(), library.data(), library.size(), 0)) < 0)
        return;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
  const auto is_caught = [&] {
    return StrContains(Said(ElfFile::Open(path)), "while it was read");
  };
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!is_caught()) ASSERT_LT(std::chrono::steady_clock::now(), give_up);
}

}  // namespace
}  // namespace gpuform
