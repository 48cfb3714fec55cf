#include "agent/host/folder_opener.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace {

TEST(FolderOpener, OpensEachFilesOwnFolder) {
  const Scratch scratch;
  FolderOpener folders(scratch.Path());
  for (const std::string path : {"a/b/c/1", "a/b/2", "a/bb/3", "a/b/c/d/4", "5", "a/6", "ab/7"}) {
    const int folder = Must(folders.ParentOf(path));
    EXPECT_EQ(RealPath(Format("/proc/self/fd/{}", folder)),
              RealPath(scratch.Path(Parent(path))).value_or("missing"));
  }
}

TEST(FolderOpener, StaysInsideItsRootWhicheverFolderIsOpen) {
  const Scratch scratch;
  Must(MakeLinkInside(scratch.Path(), "a/link", "/tmp"));
  FolderOpener folders(scratch.Path());
  for (const char* path : {"a/../x", "a/..", "a//x", "/a/x", "a/", "a/./x"}) {
    Must(folders.ParentOf("a/file"));
    EXPECT_THAT(Said(folders.ParentOf(path)), HasSubstr("leads out of its folder")) << path;
  }
  EXPECT_THAT(Said(folders.ParentOf("a/link/x")), HasSubstr("through 'link'"));
}

}  // namespace
}  // namespace gpuform::agent
