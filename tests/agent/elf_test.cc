// ELF files that no linker would write, or that change while they are read.
#include "common/elf.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <thread>

#include "agent/inspect/toolkit_users.h"
#include "common/unpack.h"
#include "tests/limits.h"

namespace gpuform::agent {
namespace {

// A library that needs another so many times, by one name of that length.
std::string LibraryThatNeeds(size_t times, size_t length) {
  const size_t tags_at = sizeof(Elf64_Ehdr) + 2 * sizeof(Elf64_Phdr);
  const size_t names_at = tags_at + (times + 4) * sizeof(Elf64_Dyn);
  const std::string names = std::string("libx.so") + '\0' + std::string(length, 'a') + '\0';
  std::string bytes;
  const auto add = [&](const auto& record) {
    bytes.append(reinterpret_cast<const char*>(&record), sizeof record);
  };
  add(Elf64_Ehdr{.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB},
                 .e_type = ET_DYN,
                 .e_phoff = sizeof(Elf64_Ehdr),
                 .e_phentsize = sizeof(Elf64_Phdr),
                 .e_phnum = 2});
  add(Elf64_Phdr{.p_type = PT_LOAD, .p_filesz = names_at + names.size()});
  add(Elf64_Phdr{.p_type = PT_DYNAMIC, .p_vaddr = tags_at, .p_filesz = names_at - tags_at});
  for (const int tag : {DT_STRTAB, DT_SYMTAB}) add(Elf64_Dyn{tag, {names_at}});
  add(Elf64_Dyn{DT_SONAME, {0}});
  for (size_t i = 0; i < times; ++i) add(Elf64_Dyn{DT_NEEDED, {names.find('a')}});
  add(Elf64_Dyn{DT_NULL, {0}});
  return bytes + names;
}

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

TEST(InputLimitsElfDeathTest, AFolderOfLibrariesWithManyNames) {
  const Scratch scratch;
  scratch.Write("lib/libx.so", LibraryThatNeeds(1000, 1000));
  for (int i = 0; i < 1000; ++i)
    ASSERT_EQ(symlink("libx.so", scratch.Path(Format("lib/lib{}.so", i)).c_str()), 0);
  const IsOurs never = [](const std::string&) { return false; };
  ExpectRefused([&] { return Said(ReadExistingToolkit(scratch.Path(), never)); },
                "is over 64.0 MiB");
}

TEST(ToolkitUsers, TheSearchEndsOnceItHasFoundPlenty) {
  const Scratch scratch;
  const Layout layout = Layout::Below(scratch.Path());
  const std::string flags =
      scratch.Write("flags", Repeated("-rpath " + layout.Toolkit("12.8") + "/{0}\n", 1500));
  Must(Tool(
      {"cc", "-shared", "-xc", "/dev/null", "-Wl,@" + flags, "-o", scratch.Write("srv/a.so", "")}));
  const IsOurs never = [](const std::string&) { return false; };
  EXPECT_EQ(Must(FindToolkitUsers(layout, "12.8", never)).size(), kMaxToolkitUsers);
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
}  // namespace gpuform::agent
