#include "agent/inspect/existing_toolkit.h"

#include <unistd.h>

#include "tests/crafted_elf.h"
#include "tests/limits.h"

namespace gpuform::agent {
namespace {

TEST(InputLimitsToolkitDeathTest, AFolderOfLibrariesWithManyNames) {
  const Scratch scratch;
  scratch.Write("lib/libx.so", LibraryThatNeeds(1000, 1000));
  for (int i = 0; i < 1000; ++i)
    ASSERT_EQ(symlink("libx.so", scratch.Path(Format("lib/lib{}.so", i)).c_str()), 0);
  const IsManagedLink never = [](const std::string&) { return false; };
  ExpectRefused([&] { return Said(ReadExistingToolkit(scratch.Path(), never)); },
                "is over 64.0 MiB");
}

}  // namespace
}  // namespace gpuform::agent
