#include "common/unpack.h"

#include "tests/support.h"

namespace gpuform {
namespace {

class UnpackTest : public testing::Test {
 protected:
  StatusOr<Strings> Paths(const std::string& archive) {
    v1::Artifact artifact;
    artifact.set_component("curand");
    artifact.set_format(archive.ends_with(".whl") ? v1::Artifact::WHEEL
                                                  : v1::Artifact::REDISTRIBUTABLE);
    RETURN_IF_ERROR(MakeFolders(scratch_.Path("in/root")));
    ASSIGN_OR_RETURN(contents_, Unpack(archive, artifact, scratch_.Path("in/root")));
    Strings paths;
    for (const v1::File& file : contents_.files()) paths.push_back(file.path());
    return paths;
  }
  StatusOr<Strings> Tar(const std::vector<Member>& members) {
    return Paths(scratch_.Archive("a.tar.xz", members));
  }

  Scratch scratch_;
  v1::Contents contents_;
};

TEST_F(UnpackTest, AWheelLosesItsPackaging) {
  EXPECT_THAT(Must(Paths(scratch_.Archive("a.whl", {{"nvidia/__init__.py", "x"},
                                                    {"nvidia/curand/include/__init__.py", "x"},
                                                    {"nvidia/curand/include/curand.h", "x"},
                                                    {"nvidia/cu13/.metadata/sizes.txt", "x"},
                                                    {"a-1.dist-info/RECORD", "x"},
                                                    {"a-1.dist-info/licenses/License.txt", "x"}}))),
              ElementsAre("include/curand.h", "share/doc/curand/License.txt"));
}

TEST_F(UnpackTest, AnArchiveLosesItsTopFolderAndOddModes) {
  EXPECT_THAT(Must(Tar({{"./top/LICENSE", "x"},
                        {.name = "top/bin/a", .content = "x", .mode = 0104700},
                        {.name = "top/bin/b", .hard_link = "top/bin/a"},
                        {.name = "top/lib64", .link = "lib"},
                        {.name = "top/lib/c", .link = "../bin/a"}})),
              ElementsAre("share/doc/curand/LICENSE", "bin/a", "bin/b", "lib/c"));
  EXPECT_EQ(Must(Tool({"stat", "-c%a", scratch_.Path("in/root/bin/a")})), "755\n");
  EXPECT_EQ(Must(ReadFile(scratch_.Path("in/root/bin/b"))), "x");
}

TEST_F(UnpackTest, AHugeMemberIsRefusedBeforeItIsWritten) {
  Must(Tool({"truncate", "--size=33G", scratch_.Write("top/lib/big", "")}));
  Must(Tool({"tar", "--sparse", "-C", scratch_.Path(), "-cf", scratch_.Path("a.tar"), "top"}));
  EXPECT_THAT(Said(Paths(scratch_.Path("a.tar"))), HasSubstr("unpacks to over"));
  EXPECT_FALSE(Exists(scratch_.Path("in/root/lib/big")));
  // Under this name it would be left out.
  Must(Tool(
      {"tar", "--sparse", "-C", scratch_.Path("top/lib"), "-cf", scratch_.Path("a.tar"), "big"}));
  EXPECT_THAT(Said(Paths(scratch_.Path("a.tar"))), HasSubstr("unpacks to over"));
}

TEST_F(UnpackTest, AToolkitHasOnlySoManyFiles) {
  std::vector<Member> members(199999, {.name = "top/lib/", .mode = 0040755});
  members.insert(members.end(), {{"top/lib/last", "x"}, {"top/lib/more", "x"}});
  EXPECT_THAT(Said(Tar(members)), HasSubstr("over 200000 files"));
  EXPECT_THAT(Must(ListFolder(scratch_.Path("in/root/lib"))), ElementsAre("last"));
}

TEST_F(UnpackTest, ALongOrDeepNameMakesNoFolders) {
  for (const std::string& middle :
       {Join(Strings(31, "a"), "/"), Join(Strings(5, std::string(250, 'a')), "/")}) {
    EXPECT_THAT(Said(Tar({{"top/" + middle + "/f", "x"}})), HasSubstr("1024 bytes or 32 parts"));
    EXPECT_THAT(Must(ListFolder(scratch_.Path("in/root"))), IsEmpty());
  }
  EXPECT_EQ(Said(Tar({{"top/" + Join(Strings(30, "a"), "/") + "/f", "x"}})), "ok");
}

TEST_F(UnpackTest, NothingLeavesTheFolder) {
  const std::vector<std::vector<Member>> escapes = {
      {{"top/../../victim", "x"}},
      {{scratch_.Path("in/victim"), "x"}},
      {{.name = "top/lib/out", .link = scratch_.Path("in")}, {"top/lib/out/victim", "x"}},
      {{.name = "top/lib/out", .link = "../.."}, {"top/lib/out/victim", "x"}},
      {{.name = "top/lib/up", .link = ".."}, {.name = "top/lib/out", .link = "up/.."}},
      {{.name = "top/lib/secret", .hard_link = "/etc/passwd"}}};
  for (const auto& members : escapes) {
    EXPECT_THAT(Said(Tar(members)), HasSubstr("leads out")) << members.back().name;
    EXPECT_THAT(Must(ListFolder(scratch_.Path("in"))), ElementsAre("root"));
  }
  EXPECT_THAT(Said(Tar({{.name = "top/lib/here", .link = "."}, {"top/lib/here/x", "x"}})),
              HasSubstr("would be written through"));
  EXPECT_THAT(Said(Tar({{.name = "top/lib/pipe", .mode = 0010644}})), HasSubstr("a pipe"));
}

TEST_F(UnpackTest, ComponentsMayShareOnlyIdenticalFiles) {
  EXPECT_EQ(Said(Tar({{"a/include/x.h", "same"}})), "ok");
  EXPECT_EQ(Said(Tar({{"b/include/x.h", "same"}})), "ok");
  EXPECT_THAT(Said(Tar({{"c/include/x.h", "else"}})), HasSubstr("a different 'include/x.h'"));
}

TEST_F(UnpackTest, ACutArchiveIsAnError) {
  const std::string whole =
      Must(ReadFile(scratch_.Archive("a.tar.xz", {{"top/bin/sh", Must(ReadFile("/bin/sh"))}})));
  EXPECT_THAT(Said(Paths(scratch_.Write("cut.tar.xz", whole.substr(0, whole.size() / 2)))),
              HasSubstr("damaged"));
}

TEST_F(UnpackTest, ReadsSonamesFromTheLibrariesAndSurvivesCutOnes) {
  Must(Tool({"cc", "-shared", "-xc", "/dev/null", "-Wl,-soname,libx.so.1,--no-as-needed", "-lm",
             "-o", scratch_.Path("x")}));
  const std::string library = Must(ReadFile(scratch_.Path("x")));
  Must(Tar({{"top/lib/libx.so.1.2", library},
            {"top/lib/stubs/libx.so", library},
            {"top/lib/libcut.so", library.substr(0, 900)}}));
  EXPECT_EQ(contents_.files(0).soname(), "libx.so.1");
  EXPECT_EQ(contents_.files(0).needed(0), "libm.so.6");
  EXPECT_EQ(contents_.files(1).soname(), "");
  EXPECT_EQ(contents_.files(2).soname(), "");
}

}  // namespace
}  // namespace gpuform
