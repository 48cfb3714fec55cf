#include "agent/host/tree_listing.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace {

// Notes each path and its stamp, and enters any folder but "pruned".
Visitor NoteIn(Strings& seen) {
  return [&seen](const std::string& path, const struct stat& info) {
    seen.push_back(Format("{} {}", path, Stamp(info)));
    return BaseName(path) != "pruned";
  };
}

// Stored fingerprints depend on the order.
TEST(TreeListing, WalksAsTheDiskIsWalked) {
  const Scratch scratch;
  for (int i = 0; i < 40; ++i) {
    for (const char* name : {"a", "a.b/c", "b/pruned/d", "b/z"})
      scratch.Write(Format("top/{}/{}", i, name), "");
  }
  Must(MakeLinkInside(scratch.Path("top"), "link", "0"));
  Strings direct;
  Strings listed;
  Must(Walk(scratch.Path("top"), NoteIn(direct)));
  Must(TreeListing(scratch.Path("top"), [](auto&) { return true; }).Walk(NoteIn(listed)));
  EXPECT_EQ(direct.size(), (40 * 7) + 1);
  EXPECT_EQ(listed, direct);
}

TEST(TreeListing, AFolderThatIsNotEnteredLooksEmpty) {
  const Scratch scratch;
  scratch.Write("top/a/b/c", "");
  Strings seen;
  Must(TreeListing(scratch.Path("top"), [](auto& path) { return path == "a"; }).Walk(NoteIn(seen)));
  EXPECT_THAT(seen, ElementsAre(testing::StartsWith("a "), testing::StartsWith("a/b ")));
}

TEST(TreeListing, AMissingRootIsAnError) {
  const Scratch scratch;
  Strings seen;
  const TreeListing listing(scratch.Path("absent"), [](auto&) { return true; });
  EXPECT_TRUE(absl::IsNotFound(listing.Walk(NoteIn(seen))));
}

}  // namespace
}  // namespace gpuform::agent
