// The real ninja judges what is up to date.
#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "agent/ninja/adoption.h"
#include "agent/ninja/build_file.h"
#include "agent/ninja/command_hash.h"
#include "agent/ninja/logs.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

// A module whose "compiler" joins a source and a header of a tree, and logs each output.
class NinjaModule : public ::testing::Test {
 protected:
  NinjaModule() { MakeTree("tree"); }

  void MakeTree(const std::string& tree) {
    for (const char* file : {"a.cu", "b.cu", "a.cu.h", "b.cu.h"})
      scratch_.Write(Format("{}/site-packages/ops/{}", tree, file), file);
  }

  void Generate(const std::string& flags = "", const std::string& link_flags = "") {
    scratch_.Write("cache/ops/build.ninja", Format(R"(ninja_required_version = 1.3
sources = {}/site-packages/ops
flags = -I$sources $
    -DCOST=$$0 {}

rule compile
  command = : $flags; cat $in $in.h > $out; echo $out: $in.h > ${{out}}.d; echo $out >> ../built
  depfile = $out.d
  deps = gcc
rule link
  command = : {}; cat $in > $out; echo $out >> ../built

build a.o: compile $sources/a.cu
build b.o: compile $sources/b.cu
  flags = $flags -O3
build ops.so: link a.o b.o
default ops.so
)",
                                                   scratch_.Path("tree"), flags, link_flags));
  }

  // Runs ninja, and returns what it built.
  Strings Build() {
    scratch_.Write("cache/built", "");
    Must(Tool({"ninja", "-j1", "-C", module_}));
    Strings built = Split(Must(ReadFile(scratch_.Path("cache/built"))), "\n");
    std::ranges::sort(built);
    return built;
  }

  StackParts PartsWith(const std::string& tree, const Strings& traits = {"torch 2"}) const {
    StackParts parts;
    ninja::StackPart& part = *parts.Add();
    part.set_key("python app");
    part.set_path(scratch_.Path("app"));
    part.set_tree(scratch_.Path(tree));
    part.set_recipe(tree);
    part.add_packages("torch");
    part.mutable_traits()->Assign(traits.begin(), traits.end());
    return parts;
  }

  void Record(const std::string& tree = "tree") {
    InputDigests digests;
    Must(RecordNinjaModule(module_, PartsWith(tree), digests));
  }

  void Adopt(const StackParts& parts) {
    InputDigests digests;
    Must(AdoptNinjaModule(module_, parts, digests));
  }

  void BuildAndRecord(const std::string& flags = "", const std::string& link_flags = "") {
    Generate(flags, link_flags);
    ASSERT_EQ(Build(), all_);
    Record();
    MakeTree("tree+");
  }

  void SetTime(const std::string& name, time_t seconds) const {
    const std::array<timespec, 2> times = {timespec{seconds, 0}, timespec{seconds, 0}};
    ASSERT_EQ(utimensat(AT_FDCWD, scratch_.Path(name).c_str(), times.data(), 0), 0);
  }

  const Scratch scratch_;
  const std::string module_ = scratch_.Path("cache/ops");
  const Strings all_ = {"a.o", "b.o", "ops.so"};
};

TEST_F(NinjaModule, FollowsItsTreeWithNothingRebuilt) {
  BuildAndRecord();
  Must(RemoveTree(scratch_.Path("tree")));
  Adopt(PartsWith("tree+"));
  EXPECT_THAT(Build(), IsEmpty());

  // It can move again, and ninja still knows which headers each output has.
  Record("tree+");
  MakeTree("tree+2");
  Adopt(PartsWith("tree+2", {"torch 2", "a new header"}));
  EXPECT_THAT(Build(), IsEmpty());
  SetTime("tree+2/site-packages/ops/b.cu.h", std::time(nullptr) + 60);
  EXPECT_THAT(Build(), ElementsAre("b.o", "ops.so"));
}

TEST_F(NinjaModule, ACopyIsUpToDateWhateverItsTimes) {
  BuildAndRecord();
  for (const std::string& output : all_) SetTime("cache/ops/" + output, 1);
  MakeTree("tree");
  // The host that receives it records its own modules first.
  Record();
  Adopt(PartsWith("tree"));
  EXPECT_THAT(Build(), IsEmpty());
}

TEST_F(NinjaModule, ADifferentHeaderIsNoticedEvenIfItIsOlder) {
  BuildAndRecord();
  scratch_.Write("tree/site-packages/ops/a.cu.h", "other");
  SetTime("tree/site-packages/ops/a.cu.h", 1);
  Adopt(PartsWith("tree"));
  // A framework might load the old library without asking ninja.
  EXPECT_FALSE(Exists(module_ + "/ops.so"));
  EXPECT_THAT(Build(), ElementsAre("a.o", "ops.so"));
}

TEST_F(NinjaModule, ALibraryThatNinjaDoesNotMakeIsKept) {
  const std::string library = scratch_.Write("cache/ops/libvendor.so", "put here by hand");
  BuildAndRecord();
  Adopt(PartsWith("tree+", {"torch 3"}));
  EXPECT_FALSE(Exists(module_ + "/ops.so"));
  EXPECT_EQ(ReadTrimmed(library), "put here by hand");
}

TEST_F(NinjaModule, WhatWasOutOfDateStaysSo) {
  Generate();
  Build();
  scratch_.Write("tree/site-packages/ops/b.cu", "edited");
  SetTime("cache/ops/b.o", 1);
  Record();
  Adopt(PartsWith("tree"));
  EXPECT_THAT(Build(), ElementsAre("b.o", "ops.so"));

  Generate("-DOTHER");
  Record();
  Adopt(PartsWith("tree"));
  EXPECT_EQ(Build(), all_);
}

TEST_F(NinjaModule, AnOutputThatIsCutShortIsRebuilt) {
  BuildAndRecord();
  scratch_.Write("cache/ops/ops.so", "");
  Adopt(PartsWith("tree+"));
  EXPECT_THAT(Build(), ElementsAre("ops.so"));
}

TEST_F(NinjaModule, AnotherCompilerRebuildsIt) {
  BuildAndRecord();
  Adopt(PartsWith("tree+", {"torch 3"}));
  EXPECT_EQ(Build(), all_);
}

TEST_F(NinjaModule, AnOutputThatHoldsTheOldPathIsRebuilt) {
  BuildAndRecord("", "-Wl,-rpath," + scratch_.Path("tree/site-packages/torch/lib"));
  Adopt(PartsWith("tree+"));
  EXPECT_THAT(Build(), ElementsAre("ops.so"));
}

TEST_F(NinjaModule, UnreportedHeadersAreTrustedOnlyFromTheCompilersPackages) {
  BuildAndRecord("-isystem " + scratch_.Path("app/site-packages/torch/include"),
                 "-isystem " + scratch_.Path("app/site-packages/other/include"));
  Adopt(PartsWith("tree+"));
  EXPECT_THAT(Build(), ElementsAre("ops.so"));
}

TEST_F(NinjaModule, ARecordIsVoidOnceNinjaHasBuiltMore) {
  BuildAndRecord();
  Must(RemoveTree(module_ + "/a.o"));
  Build();
  Adopt(PartsWith("tree+"));
  EXPECT_EQ(Build(), all_);
}

TEST_F(NinjaModule, OneThatIsNotUnderstoodIsRebuilt) {
  Generate();
  const std::string text = Must(ReadFile(module_ + kNinjaBuildFile));
  scratch_.Write("cache/ops/rules", text);
  scratch_.Write("cache/ops/build.ninja", "include rules\n");
  Build();
  Record();
  Adopt(PartsWith("tree"));
  EXPECT_EQ(Build(), all_);
}

TEST_F(NinjaModule, OnlyAFrameworksModuleIsFoundAndDiscarded) {
  BuildAndRecord();
  scratch_.Write("cache/ops/kernel.cu", "its author's");
  scratch_.Write("cache/mine/build.ninja", "# CMAKE generated file: DO NOT EDIT!\n");
  scratch_.Write("cache/0.6.7/120f/cached_ops/norm/build.ninja", "name = norm\n");
  EXPECT_THAT(FindNinjaModules(scratch_.Path("cache")),
              ElementsAre("0.6.7/120f/cached_ops/norm", "ops"));
  scratch_.Write("cache/ops/libvendor.so", "put here by hand");
  scratch_.Write("cache/ops/vendor.o", "put here by hand");
  Must(DiscardNinjaModule(scratch_.Path("cache"), "ops"));
  EXPECT_THAT(Must(ListFolder(module_)), ElementsAre("kernel.cu", "libvendor.so", "vendor.o"));
}

TEST_F(NinjaModule, ALibraryThatItsBuildFileSpellsWithAVariableIsDiscarded) {
  const std::string norm = "0.2.6/cached_ops/norm";
  scratch_.Write("cache/" + norm + "/build.ninja",
                 "build $name/norm.cuda.o: cuda_compile norm.cu\n"
                 "build $name/$name.so: link $name/norm.cuda.o libvendor.so\n");
  for (const char* name : {"norm.cuda.o", "norm.so", "libvendor.so"})
    scratch_.Write(Format("cache/{}/{}", norm, name), "");
  // The agent names a user's cache by a descriptor.
  const Fd cache = Must(OpenFile(scratch_.Path("cache"), O_PATH));
  Must(DiscardNinjaModule(Format("/proc/self/fd/{}/.", cache.get()), norm));
  EXPECT_THAT(Must(ListFolder(scratch_.Path("cache/" + norm))), ElementsAre("libvendor.so"));
}

// From the logs of ninja 1.10.2 and 1.13.0.
TEST(NinjaLogs, CommandsHashAsInEachRelease) {
  std::string command = ": ";
  while (command.size() < 130) command += "abcdefghijklmnopqrstuvwxyz";
  for (const auto& [length, murmur, rapid] :
       std::vector<std::array<uint64_t, 3>>{{17, 0xc7c6fa710cc5a22e, 0x4fa7e7782158064d},
                                            {33, 0x68b8d98ec65ac3b3, 0xae8cf6307e8efe99},
                                            {48, 0x499a21bbd0c6aacb, 0x8761d8c1b7c744ea},
                                            {49, 0x324f6eef533bf4c0, 0x8d106f582097a89b},
                                            {96, 0xab9eca1dc4885902, 0xe4cf0f4f057213c5},
                                            {130, 0x39bc996d38757fbe, 0xa91acc6f4455a7e8}}) {
    EXPECT_EQ(NinjaCommandHash(command.substr(0, length), 5), murmur) << length;
    EXPECT_EQ(NinjaCommandHash(command.substr(0, length), 7), rapid) << length;
  }
}

TEST(NinjaLogs, UnknownVersionsAreRefusedAndDamageEndsALog) {
  EXPECT_FALSE(NinjaLog::Parse("# ninja log v8\n").ok());
  EXPECT_FALSE(NinjaDeps::Parse(std::string("# ninjadeps\n\5\0\0\0", 16)).ok());
  EXPECT_THAT(
      KeysOf(Must(NinjaLog::Parse("# ninja log v6\n0\t1\t2\ta\tff\n0\t1\t2\tb\tf")).entries),
      ElementsAre("a"));
  const std::string bytes = NinjaDeps{{"a.o", "a.h"}, {{0, {7, {1}}}}}.Serialize();
  EXPECT_THAT(Must(NinjaDeps::Parse(bytes)).entries.at(0).inputs, ElementsAre(1));
  EXPECT_THAT(Must(NinjaDeps::Parse(bytes.substr(0, bytes.size() - 1))).entries, IsEmpty());
}

TEST(NinjaFile, PathsAreQuotedAndImplicitInputsLeftOutOfTheCommand) {
  const auto edges =
      Must(ParseNinjaFile("rule r\n  command = cc $in -o $out\nbuild a$ b: r ./c | d || e\n"));
  EXPECT_EQ(edges.at(0).command, "cc c -o 'a b'");
  EXPECT_THAT(edges.at(0).inputs, ElementsAre("c", "d", "e"));
}

TEST(NinjaFile, VariablesCannotFillTheMemory) {
  std::string text = "a = x\n";
  for (int i = 0; i < 64; ++i) text += "a = $a$a\n";
  EXPECT_THAT(Said(ParseNinjaFile(text)), HasSubstr("too long"));
}

}  // namespace
}  // namespace gpuform::agent
