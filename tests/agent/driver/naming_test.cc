// Which packages make a driver, on tables of what each repository offers.
#include "agent/driver/naming.h"

#include "tests/support.h"

namespace gpuform::agent::naming_test {
namespace {

using ::testing::UnorderedElementsAreArray;
using Versions = std::map<std::string, std::string>;

constexpr char kKernel[] = "6.8.0-60-generic";

Versions At(const std::string& version, const char* names, Versions others = {}) {
  for (const std::string& name : Split(names, " ")) others[name] = version;
  return others;
}

OfferedPackages Offer(const std::vector<Versions>& lists) {
  OfferedPackages offered;
  for (const Versions& list : lists) {
    for (const auto& [name, version] : list) offered[name].push_back(version);
  }
  return offered;
}

// The repository answers only for the names that it is asked about.
StatusOr<DriverOrder> Choose(DriverWish wish, OfferedPackages offered) {
  wish.kernels = {kKernel};
  const Strings asked = CandidatePackages(wish);
  std::erase_if(offered, [&](auto& one) { return !Contains(asked, one.first); });
  return ChooseDriverPackages(wish, offered);
}

auto Names(const char* names) { return UnorderedElementsAreArray(Split(names, " ")); }

TEST(DriverNaming, ReadsTheDriversVersionFromAPackages) {
  EXPECT_EQ(DriverVersionIn("3:580.95.05-1.el9"), "580.95.05");
  EXPECT_EQ(DriverVersionIn("570.144-0ubuntu1"), "570.144");
  EXPECT_EQ(DriverVersionIn("535.261.03-1~deb12u1"), "535.261.03");
  for (const char* other : {"1.17.8-1", "20220217+3", "2025.06.6-1", "6.8.0-60.63", "580-1", ""})
    EXPECT_EQ(DriverVersionIn(other), "") << other;
}

TEST(DriverNaming, AKernelAToolkitAndARepositoryAreNoPartOfADriver) {
  for (const char* name : {"linux-image-6.8.0-1028-nvidia", "linux-nvidia", "cuda-compat-13-0",
                           "nvidia-container-toolkit", "nvidia-cuda-toolkit",
                           "nvidia-driver-local-repo-ubuntu2404-570.172.08"})
    EXPECT_FALSE(IsTiedToDriver(name, "570.172.08-1")) << name;
  EXPECT_TRUE(IsTiedToDriver("linux-modules-nvidia-570-server-open-generic", "6.8.0-60.63"));
  EXPECT_FALSE(IsTiedToDriver("libnvidia-egl-wayland1", "1:1.1.13-1"));
}

TEST(DriverNaming, EachInstalledPackageGetsItsSuccessor) {
  const Versions old = At("570.172.08-0ubuntu1",
                          "nvidia-driver-570 nvidia-dkms-570 nvidia-kernel-source-570 "
                          "libnvidia-compute-570 libnvidia-compute-570:i386 libnvidia-gl-570 "
                          "nvidia-firmware-570-570.172.08 nvidia-fabricmanager-570 nvidia-imex-570",
                          {{"nvidia-driver-pinning-570", "570-1"}, {"curl", "8.5"}});
  const char* expected =
      "nvidia-driver-580-open nvidia-dkms-580-open nvidia-kernel-source-580-open "
      "libnvidia-compute-580 libnvidia-compute-580:i386 libnvidia-gl-580 nvidia-utils-580 "
      "nvidia-firmware-580-580.95.05 nvidia-fabricmanager nvidia-imex nvidia-driver-pinning-580";
  Versions repository = At("580.95.05-0ubuntu1", expected);
  repository["nvidia-driver-pinning-580"] = "580-1";
  const Versions decoys =
      At("580.95.05-0ubuntu1", "nvidia-driver-580 nvidia-dkms-580 nvidia-fabricmanager-580");
  const DriverOrder order =
      Must(Choose({.version = "580.95.05", .installed = old}, Offer({repository, decoys})));
  EXPECT_THAT(KeysOf(order.installs), Names(expected));
  EXPECT_EQ(order.removals.size(), old.size() - 1);
  EXPECT_THAT(order.removals, Not(::testing::Contains("curl")));
}

TEST(DriverNaming, AHostKeepsToUbuntusBuildsForServers) {
  const char* server = "nvidia-dkms-580-server-open libnvidia-compute-580-server";
  const OfferedPackages offered =
      Offer({At("580.95.05-0ubuntu1", server),
             At("580.95.05-1", "nvidia-dkms-580-open libnvidia-compute-580")});
  DriverWish wish = {.version = "580.95.05"};
  EXPECT_THAT(KeysOf(Must(Choose(wish, offered)).installs),
              Names("nvidia-dkms-580-open libnvidia-compute-580"));
  wish.installed = At("570.1-1", "nvidia-dkms-570-server-open libnvidia-compute-570-server");
  EXPECT_THAT(KeysOf(Must(Choose(wish, offered)).installs), Names(server));
}

TEST(DriverNaming, AHostKeepsToSignedModules) {
  const Versions old = At("6.8.0-60.63",
                          "linux-modules-nvidia-570-server-open-6.8.0-60-generic "
                          "linux-modules-nvidia-570-server-open-generic",
                          {{"libnvidia-compute-570-server", "570.1-1"}});
  const char* modules =
      "linux-modules-nvidia-580-server-open-6.8.0-60-generic "
      "linux-modules-nvidia-580-server-open-generic";
  const DriverOrder order = Must(Choose(
      {.version = "580.95.05", .installed = old},
      Offer({At("6.8.0-60.63+1", modules),
             At("580.95.05-1", "nvidia-dkms-580-server-open libnvidia-compute-580-server")})));
  EXPECT_THAT(KeysOf(order.installs),
              Names(Format("{} libnvidia-compute-580-server", modules).c_str()));
  EXPECT_EQ(order.removals.size(), 3);
}

TEST(DriverNaming, TheBranchLeavesTheNamesAt590) {
  const DriverOrder order =
      Must(Choose({.version = "590.48.01",
                   .installed = At("580.95.05-1",
                                   "nvidia-dkms-580-open libnvidia-compute-580 "
                                   "libnvidia-gl-580 nvidia-utils-580")},
                  Offer({At("590.48.01-1", "nvidia-dkms-open libnvidia-compute libnvidia-gl")})));
  EXPECT_THAT(KeysOf(order.installs), Names("nvidia-dkms-open libnvidia-compute libnvidia-gl"));
  EXPECT_EQ(order.removals.size(), 4);
}

TEST(DriverNaming, DebiansToolsKeepTheirOwnVersions) {
  const Versions tools = At("535.171.04-1", "nvidia-persistenced nvidia-modprobe");
  DriverWish wish = {
      .version = "535.309.01",
      .proprietary = true,
      .installed = At("535.261.03-1", "nvidia-open-kernel-dkms libcuda1 libnvidia-ml1", tools)};
  const Versions next = At("535.309.01-1", "nvidia-kernel-dkms libcuda1 libnvidia-ml1 nvidia-smi");
  const DriverOrder order = Must(Choose(wish, Offer({next, tools})));
  EXPECT_EQ(order.installs, next);
  EXPECT_THAT(order.removals, ElementsAre("nvidia-open-kernel-dkms"));
  EXPECT_FALSE(IsDriverInstalled(wish));
  wish.installed = next;
  wish.installed.insert(tools.begin(), tools.end());
  EXPECT_TRUE(IsDriverInstalled(wish));
  wish.proprietary = false;
  EXPECT_FALSE(IsDriverInstalled(wish));
}

TEST(DriverNaming, UbuntusArchiveAndNvidiasRepositoryAreNotMixed) {
  const Versions nvidia =
      At("580.95.05-0ubuntu1", "nvidia-dkms-580-open libnvidia-compute-580 nvidia-persistenced");
  const Versions archive =
      At("580.95.05-0ubuntu0.24.04.2",
         "nvidia-dkms-580-open libnvidia-compute-580 nvidia-utils-580 nvidia-compute-utils-580");
  DriverWish wish = {.version = "580.95.05",
                     .installed = At("570.1-0ubuntu1", "libnvidia-compute-570 nvidia-utils-570")};
  EXPECT_EQ(Must(Choose(wish, Offer({nvidia, archive}))).installs, nvidia);
  EXPECT_EQ(Must(Choose(wish, Offer({archive}))).installs, archive);
  wish.installed = At("570.1-0ubuntu0.24.04.1", "libnvidia-compute-570");
  EXPECT_EQ(Must(Choose(wish, Offer({nvidia, archive}))).installs, archive);
}

TEST(DriverNaming, SignedModulesTieTheKernelToTheDriver) {
  const Strings packages = {"libnvidia-compute-580-server",
                            "linux-modules-nvidia-580-server-open-6.8.0-60-generic",
                            "linux-modules-nvidia-580-server-open-generic-hwe-24.04"};
  EXPECT_THAT(KernelsToHold(packages), ElementsAre("linux-image-generic-hwe-24.04"));
  EXPECT_EQ(PrecompiledModulesFor(packages, "6.8.0-62-generic"),
            "linux-modules-nvidia-580-server-open-6.8.0-62-generic");
  EXPECT_EQ(PrecompiledModulesFor({"nvidia-dkms-580"}, kKernel), "");
}

TEST(DriverNaming, DebiansOpenGlLibrariesAndUbuntusSignaturesAreSavedWithTheDriver) {
  for (const char* name :
       {"libglx-nvidia0", "libgles-nvidia2:i386", "linux-signatures-nvidia-6.8.0-60-generic"})
    EXPECT_TRUE(GoesWithDriver(name)) << name;
}

TEST(DriverNaming, DkmsBringsNoNewKernelOnRedHat) {
  OfferedPackages offered =
      Offer({At("580.65.06-1.el9", "kmod-nvidia-open-dkms nvidia-driver-cuda")});
  offered["kernel-devel-matched"] = {"5.14.0-570.el9", "5.14.0-611.el9"};
  const DriverWish wish = {
      .is_rpm = true, .version = "580.65.06", .kernels = {"5.14.0-570.el9.x86_64"}};
  EXPECT_EQ(Must(ChooseDriverPackages(wish, offered)).installs.at("kernel-devel-matched"),
            "5.14.0-570.el9");
}

TEST(DriverNaming, OnlyWholeVersionsAreOffered) {
  const char* core = "kmod-nvidia-open-dkms nvidia-driver-cuda";
  const OfferedPackages offered =
      Offer({At("580.65.06-1.el9", core, At("580.65.06-1", "nvidia-fabricmanager")),
             At("580.105.08-1.el9", core), At("580.95.05-1.el9", "nvidia-driver-cuda"),
             At("590.48.01-1.el9", core)});
  DriverWish wish = {.is_rpm = true, .version = "580"};
  EXPECT_THAT(OfferedDrivers(wish, offered), ElementsAre("580.105.08", "580.65.06"));
  wish.needs_fabric_manager = true;
  EXPECT_THAT(OfferedDrivers(wish, offered), ElementsAre("580.65.06"));
  wish.version = "580.105.08";
  EXPECT_THAT(Said(Choose(wish, offered)), HasSubstr("needs Fabric Manager"));
  wish.version = "580.65.06";
  wish.needs_nvlsm = true;
  EXPECT_THAT(Said(Choose(wish, offered)), HasSubstr("need nvlsm"));
}

}  // namespace
}  // namespace gpuform::agent::naming_test
