#include "agent/diagnose/package_names.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

TEST(Packages, NamesFollowTheReleasesSplit) {
  const auto names = [](const char* component, const char* version) {
    return Join(ToolkitPackages(*FindComponent(component), version, false), " ");
  };
  EXPECT_EQ(names("curand", "13.0"), "libcurand-13-0 libcurand-dev-13-0");
  EXPECT_EQ(names("nvvm", "12.8"), "cuda-nvcc-12-8");
  EXPECT_EQ(names("nvvm", "13.0"), "libnvvm-13-0");
  EXPECT_EQ(names("cccl", "13.2"), "cuda-cccl-13-2");
  EXPECT_EQ(names("cccl", "13.3"), "cccl-13-3");
}

TEST(Packages, EveryRpmNameIsOneThatNvidiaPublishes) {
  const std::string sample = SamplePath("apt/rpm-names.13.0.0.amzn2023.txt");
  if (sample.empty()) GTEST_SKIP() << "the list of NVIDIA's rpms is absent; see GPUFORM_TEST_DATA";
  const std::string published = "\n" + Must(ReadFile(sample));

  for (const Component& component : Components()) {
    if (component.name == "tileiras") continue;  // It came after 13.0.
    for (const std::string& name : ToolkitPackages(component, "13.0", true)) {
      EXPECT_TRUE(StrContains(published, "\n" + name + "-")) << name;
      EXPECT_FALSE(IsDriverPackage(name)) << name;
    }
  }
}

}  // namespace
}  // namespace gpuform::agent
