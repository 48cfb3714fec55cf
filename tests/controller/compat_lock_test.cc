// Locking CUDA's forward-compatibility libraries, from a folder laid out as NVIDIA's server is.
#include <fcntl.h>

#include "common/sha256.h"
#include "controller/sources/artifact_provider.h"
#include "controller/sources/nvidia_compat.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

class CompatLockTest : public ::testing::Test {
 protected:
  // Puts an archive into `folder`, and lists it in the manifest `label` unless that is empty.
  void Publish(const std::string& folder, const std::string& label, const std::string& version,
               const std::string& cuda) const {
    const std::string file =
        Format("cuda_compat/linux-x86_64/cuda_compat-linux-x86_64-{}_cuda{}-archive.tar.xz",
               version, cuda);
    scratch_.Write(Format("{}/redist/{}", folder, file), version);
    if (label.empty()) return;
    scratch_.Write(Format("{}/redist/redistrib_{}.json", folder, label),
                   Format(R"({{"cuda_compat": {{"version": "{}", "linux-x86_64": {{"cuda{}":
                             {{"relative_path": "{}", "sha256": "{}", "size": "77"}}}}}}}})",
                          version, cuda, file, Sha256Of(version)));
  }

  CompatLockTest() {
    Publish("cuda", "13.1.0", "590.44.01", "13.1");
    Publish("cuda", "13.1.1", "590.48.01", "13.1");
    Publish("nvidia-driver", "", "615.71.10", "13.4");
    Publish("nvidia-driver", "620.70.06", "620.70.06", "13.5");
  }

  Status Lock(const std::string& version, const std::string& mirror = "cuda/redist") {
    const std::string text =
        Format("stack: {{driver: {{version: {}, source: compat, mirror: '{}'}}}}", version, mirror);
    stacks_ = Must(Must(Playbook::Load(scratch_.Write("p.yaml", text))).Stacks({{}}));
    lock_.Clear();
    return LockCompat(stacks_, cache_, lock_);
  }

  const lock::Artifact& Pin() const { return lock_.drivers(0).platforms(0).artifacts(0); }

  Scratch scratch_;
  const Fd nowhere_ = Must(OpenFile("/dev/null", O_WRONLY));
  Progress progress_{nowhere_.get()};
  const Cache cache_{scratch_.Path("cache"), progress_};
  std::vector<StackSpec> stacks_;
  lock::File lock_;
};

TEST_F(CompatLockTest, AManifestGivesTheNewestOfABranchWithNoDownload) {
  for (const auto& [asked, pinned] :
       {std::pair("590", "590.48.01"), {"590.44.01", "590.44.01"}, {"620", "620.70.06"}}) {
    Must(Lock(asked));
    EXPECT_EQ(lock_.drivers(0).version(), pinned);
    EXPECT_EQ(Pin().size(), 77U);
    EXPECT_FALSE(Exists(cache_.Path(Pin().sha256())));
    EXPECT_TRUE(LockCoversCompat(lock_, stacks_));
  }
  EXPECT_FALSE(LockCoversCompat({}, stacks_));
}

TEST_F(CompatLockTest, AnArchiveThatNoManifestListsIsPinnedByItsContent) {
  Must(Lock("615"));
  EXPECT_EQ(Pin().sha256(), Sha256Of("615.71.10"));
}

TEST_F(CompatLockTest, AStackGetsTheArchiveOfItsPlatformFromEitherFolder) {
  for (const char* branch : {"590", "620"}) {
    Must(Lock(branch));
    Sources sources(cache_);
    ArtifactProvider artifacts(lock_, true, sources, cache_);
    const v1::Driver driver = Must(artifacts.StackFor(stacks_[0], "linux-x86_64")).driver();
    artifacts.Fetch({driver.artifact().sha256()});
    EXPECT_EQ(Must(ReadFile(Must(artifacts.PathOf(driver.artifact().sha256())))), driver.version());
    EXPECT_THAT(Said(artifacts.StackFor(stacks_[0], "linux-sbsa")), HasSubstr("for linux-sbsa"));
  }
}

TEST_F(CompatLockTest, AVersionThatIsNotThereNamesThoseThatAre) {
  EXPECT_THAT(Said(Lock("580")),
              AllOf(HasSubstr("p.yaml:1:"), HasSubstr("libraries of driver 580"),
                    HasSubstr("It has 590.44.01, 590.48.01, 615.71.10, 620.70.06.")));
}

TEST_F(CompatLockTest, JetsonsLibrariesInNvidiasOwnManifestsAreNotTaken) {
  const std::string mirror = SamplePath("redist/cuda");
  if (mirror.empty()) GTEST_SKIP() << "NVIDIA's manifests are absent; see GPUFORM_TEST_DATA";
  EXPECT_THAT(Said(Lock("575", mirror)), HasSubstr("no forward-compatibility libraries"));
}

}  // namespace
}  // namespace gpuform::controller
