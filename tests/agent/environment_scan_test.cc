#include "agent/inspect/environment_scan.h"

#include <fcntl.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "agent/inspect/environment_record.h"
#include "agent/inspect/verified_stamps.h"
#include "common/sha256.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

// Two recorded environments that share their one file.
class SharedFile : public testing::Test {
 protected:
  SharedFile() {
    old_.set_folder(Parent(scratch_.Write("old/library", "good")));
    Must(RecordEnvironment(old_));
    AwaitTick();
    new_.set_folder(scratch_.Path("new"));
    Must(MakeFolders(new_.folder()));
    EXPECT_EQ(link(scratch_.Path("old/library").c_str(), path_.c_str()), 0);
    Must(RecordEnvironment(new_));
    AwaitTick();
  }

  // A file's times have the grain of the kernel's tick.
  static void AwaitTick() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

  // Scans the tree, which must have no drift, and says whether that read the file.
  bool ScanReads(const stored::Tree& tree, bool hash_all = false) const {
    const Fd watch(inotify_init1(IN_NONBLOCK));
    EXPECT_GE(inotify_add_watch(watch.get(), path_.c_str(), IN_ACCESS), 0);
    EXPECT_EQ(DescribeDrift(Must(ScanEnvironment(tree, hash_all))), "");
    std::array<char, 256> events{};
    return read(watch.get(), events.data(), events.size()) > 0;
  }

  const Scratch scratch_;
  const std::string path_ = scratch_.Path("new/library");
  stored::Tree old_;
  stored::Tree new_;
};

TEST_F(SharedFile, IsNotHashedAgainBecauseOfItsLink) {
  EXPECT_FALSE(ScanReads(old_));
  EXPECT_FALSE(ScanReads(new_));
  EXPECT_TRUE(ScanReads(old_, /*hash_all=*/true));
}

TEST(VerifiedStamps, ASlowScanKeepsWhatALaterOneHasSaved) {
  const Scratch scratch;
  const std::string tree = Parent(scratch.Write("tree/file", ""));
  SaveMarks(tree, {1});
  const VerifiedStamps slow(tree);
  VerifiedStamps(tree).Save({2});
  slow.Save({3});
  const VerifiedStamps next(tree);
  EXPECT_FALSE(next.Has(1));
  EXPECT_TRUE(next.Has(2));
  EXPECT_TRUE(next.Has(3));
}

TEST_F(SharedFile, IsHashedOnceForAllTreesAfterItsCtimeHasChanged) {
  ASSERT_EQ(chmod(path_.c_str(), 0644), 0);
  EXPECT_TRUE(ScanReads(new_));
  EXPECT_FALSE(ScanReads(new_));
  EXPECT_FALSE(ScanReads(old_));
  EXPECT_EQ(Must(ScanEnvironment(old_, false)).files, 1);
}

TEST_F(SharedFile, ShowsItsDamageInEachTreeEveryTime) {
  EXPECT_FALSE(ScanReads(old_));
  Must(WriteAll(Must(OpenFile(path_, O_WRONLY)).get(), "evil", path_));
  for (const stored::Tree* tree : {&old_, &new_, &old_, &new_})
    EXPECT_EQ(DescribeDrift(Must(ScanEnvironment(*tree, false))), "library has other content");
}

TEST_F(SharedFile, CostsOnlyAHashIfTheMarksAreDamaged) {
  scratch_.Write(Format("new/{}", kStampsFile), "gpuform-stamps 1\nshort");
  scratch_.Write(Format("old/{}", kStampsFile), "gpuform-stamps 9\n");
  EXPECT_TRUE(ScanReads(old_));
  EXPECT_FALSE(ScanReads(old_));
}

TEST_F(SharedFile, IsNotRecordedWithAnEditThatWasMadeDuringTheBuild) {
  BuildFacts facts;
  facts.files["library"].file.set_sha256(Sha256Of("what was linked"));
  EXPECT_THAT(Said(RecordEnvironment(new_, facts)),
              testing::HasSubstr("something changed library"));
}

}  // namespace
}  // namespace gpuform::agent
