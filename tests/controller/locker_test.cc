#include "controller/sources/locker.h"

#include <unistd.h>

#include "controller/sources/lock_file.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

// Against NVIDIA's own manifests.
class RealManifests : public testing::Test {
 protected:
  void SetUp() override {
    if (mirror_.empty()) GTEST_SKIP() << "NVIDIA's manifests are absent; see GPUFORM_TEST_DATA";
  }

  lock::Toolkit Lock(const std::string& toolkit) {
    const std::string text = Format("stack: {{toolkits: {{mirror: '{}', {}}}}}", mirror_, toolkit);
    const auto stacks = Must(Must(Playbook::Load(scratch_.Write("p.yaml", text))).Stacks({{}}));
    Progress progress(STDERR_FILENO);
    const Cache cache(scratch_.Path(), progress);
    Sources sources(cache);
    return Must(UpdateLock({}, stacks, sources)).toolkits(0);
  }

  // The manifest's keys, which are the folders of the archives.
  std::string Keys(const std::string& toolkit) {
    const lock::Toolkit locked = Lock(toolkit);
    Strings keys;
    for (const auto& one : locked.platforms(0).artifacts())
      keys.push_back(Split(one.file(), "/")[0]);
    return Join(keys, " ");
  }

  std::string mirror_ = SamplePath("redist/cuda");
  Scratch scratch_;
};

TEST_F(RealManifests, TheCompilerBringsWhatItNeedsInEachRelease) {
  EXPECT_EQ(Keys("version: 12.8, components: nvcc"), "cuda_cccl cuda_cudart cuda_nvcc");
  EXPECT_EQ(Keys("version: 13.0, components: nvcc"),
            "cuda_cccl cuda_crt cuda_cudart cuda_nvcc libnvvm");
  EXPECT_EQ(Keys("version: 13.5, components: nvcc"), "cccl cuda_crt cuda_cudart cuda_nvcc libnvvm");
  EXPECT_EQ(Keys("version: 12.9, components: [culibos, cusolver]"),
            "libcublas cuda_cudart libcusolver libcusparse libnvjitlink");
}

TEST_F(RealManifests, AWholeToolkitHasNoPartOfTheDriver) {
  for (const char* version : {"version: 12.8", "version: 12.9", "version: 13.0", "version: 13.5"}) {
    const std::string keys = Keys(version);
    EXPECT_THAT(keys, AllOf(HasSubstr("cuda_nvcc"), HasSubstr("libcublas"), HasSubstr("libnpp")));
    EXPECT_THAT(keys, Not(testing::ContainsRegex("driver|fabric|imex|compat|nvidia_fs|nsight")));
  }
}

TEST_F(RealManifests, AMinorMeansItsNewestUpdateOnBothPlatforms) {
  const lock::Toolkit locked = Lock("version: 13.0, components: cudart");
  EXPECT_EQ(locked.release(), "13.0.2");
  const lock::Artifact& arm = locked.platforms(1).artifacts(0);
  EXPECT_EQ(arm.file(), "cuda_cudart/linux-sbsa/cuda_cudart-linux-sbsa-13.0.96-archive.tar.xz");
  EXPECT_GT(arm.size(), 1000000);
}

TEST(LockFile, ADamagedOrNewerOneIsNamed) {
  const Scratch scratch;
  const auto read = [&](const std::string& text) {
    return Said(ReadLock(scratch.Write("l", text)));
  };
  EXPECT_THAT(read("<<<<<<< HEAD"), HasSubstr("is damaged"));
  EXPECT_THAT(read(R"({"lock_version": 2, "new": 1})"), HasSubstr("has format 2"));
  EXPECT_THAT(read(R"({"lock_version": 1, "toolkits": [{"release": "13.0.1",
                       "platforms": [{"artifacts": [{"component": "a", "sha256": "../x"}]}]}]})"),
              HasSubstr("the entry of 'a' is malformed"));
}

TEST(Links, CredentialsStayOnTheirServerAndNoServerNamesALocalFile) {
  const std::string base = "https://me:pw@example.com/simple/a/";
  EXPECT_EQ(ResolveLink(base, "https://example.com/a.whl"), "https://me:pw@example.com/a.whl");
  EXPECT_EQ(ResolveLink(base, "https://files.example.com/a.whl"),
            "https://files.example.com/a.whl");
  EXPECT_EQ(ResolveLink(base, "file:///etc/passwd"), "");
}

TEST(Links, ASpaceIsEscapedWhateverLibcurlWouldDoWithIt) {
  const std::string base = "https://example.com/my wheels/";
  EXPECT_EQ(ResolveLink(base, "a b.whl"), "https://example.com/my%20wheels/a%20b.whl");
  EXPECT_EQ(ResolveLink(base, "https://example.com/a b.whl"), "https://example.com/a%20b.whl");
  EXPECT_EQ(LocalPath("file:///srv/my wheels"), "/srv/my wheels");
}

}  // namespace
}  // namespace gpuform::controller
