// Small readings of a node, in the forms that real installers and kernels give them.
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <thread>

#include "agent/diagnose/package_names.h"
#include "agent/host/file_system.h"
#include "agent/host/mounts.h"
#include "agent/inspect/direct_url.h"
#include "agent/inspect/launch.h"
#include "agent/inspect/releases.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

TEST(Releases, APackagesSuffixIsNoPartOfItsRelease) {
  for (const char* version : {"2.4.1", "2.4.1+cu124", "2.4.1.post100", "2.4.1.dev20240801"})
    EXPECT_EQ(ReleaseOfPackage(version), Version::Of("2.4.1")) << version;
}

TEST(Releases, ASonameAloneTellsNone) {
  EXPECT_EQ(ReleaseInName("/usr/lib/libcuda.so.580.65.06", 2), "580.65.06");
  EXPECT_EQ(ReleaseInName("/opt/a.so.1.2/libcuda.so.1", 2), "");
  EXPECT_EQ(ReleaseInName("libcudart.so.13.0", 3), "");
}

TEST(DirectUrl, ACheckoutsPathIsUnescaped) {
  const Scratch scratch;
  scratch.Write("direct_url.json",
                "{\n\t\"dir_info\": {\"editable\":\ttrue},\n"
                "\t\"url\": \"file:///srv/my%20fork/caf%C3%A9%2B100%\"}");
  EXPECT_EQ(ReadDirectUrl(scratch.Path()).checkout, "/srv/my fork/café+100%");
}

TEST(DirectUrl, AnAddressLosesItsLoginAndIsNoCheckout) {
  const Scratch scratch;
  scratch.Write("direct_url.json", R"({"url": "https://me:secret@example.com/a.whl?key=1"})");
  EXPECT_EQ(ReadDirectUrl(scratch.Path()).url, "https://example.com/a.whl");
  EXPECT_EQ(ReadDirectUrl(scratch.Path()).checkout, "");
}

TEST(DirectUrl, AMalformedRecordSaysNothing) {
  const Scratch scratch;
  for (const char* text : {"", "{", "[1]", R"({"url": 1, "dir_info": [true]})"}) {
    scratch.Write("direct_url.json", text);
    const DirectUrl read = ReadDirectUrl(scratch.Path());
    EXPECT_EQ(read.url + read.checkout, "") << text;
  }
}

TEST(Launch, AnOptionsValueIsNotAnOptionToo) {
  const Scratch scratch;
  const std::string conda = scratch.Write("conda", "");
  const Launch launch = FollowLaunch({conda, "run", "-n", "--project", "/bin/true"}, "unit", {});
  EXPECT_EQ(launch.program, "/bin/true");
}

TEST(PackageNames, OnlyDebianHasAPackageForCuptisHeaders) {
  facts::Machine machine;
  EXPECT_EQ(DevelopmentPackage(*FindComponent("cupti"), "13.0", machine), "cuda-cupti-dev-13-0");
  machine.set_package_manager("dnf");
  EXPECT_EQ(DevelopmentPackage(*FindComponent("cupti"), "13.0", machine), "cuda-cupti-13-0");
  EXPECT_EQ(DevelopmentPackage(*FindComponent("cudart"), "13.0", machine),
            "cuda-cudart-devel-13-0");
}

TEST(Mounts, OneWithASpaceInItsPathIsFound) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can mount";
  const Scratch scratch;
  const std::string point = scratch.Path("my env/models");
  Must(MakeFolders(point));
  // The namespace, and so the mount, ends with the thread.
  std::thread([&] {
    ASSERT_EQ(unshare(CLONE_NEWNS), 0);
    ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    ASSERT_EQ(mount("tmpfs", point.c_str(), "tmpfs", 0, nullptr), 0);
    EXPECT_THAT(MountsWithin(scratch.Path("my env")), ElementsAre(point));
  }).join();
}

}  // namespace
}  // namespace gpuform::agent
