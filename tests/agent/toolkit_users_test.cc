#include "agent/inspect/toolkit_users.h"

#include "tests/limits.h"

namespace gpuform::agent {
namespace {

TEST(ToolkitUsers, TheSearchEndsOnceItHasFoundPlenty) {
  const Scratch scratch;
  const Layout layout = Layout::Below(scratch.Path());
  const std::string flags =
      scratch.Write("flags", Repeated("-rpath " + layout.Toolkit("12.8") + "/{0}\n", 1500));
  Must(Tool(
      {"cc", "-shared", "-xc", "/dev/null", "-Wl,@" + flags, "-o", scratch.Write("srv/a.so", "")}));
  const IsManagedLink never = [](const std::string&) { return false; };
  EXPECT_EQ(Must(FindToolkitUsers(layout, "12.8", never)).size(), kMaxToolkitUsers);
}

}  // namespace
}  // namespace gpuform::agent
