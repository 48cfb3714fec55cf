// What a driver's change reads of a host and writes there, below a scratch folder.
#include "agent/driver/kernels.h"
#include "agent/driver/load_guard.h"
#include "agent/driver/modules.h"
#include "agent/driver/obstacles.h"
#include "agent/driver/packager.h"
#include "agent/driver/parameters.h"
#include "agent/driver/runfile.h"
#include "agent/driver/secure_boot.h"
#include "tests/support.h"

namespace gpuform::agent::driver_host_test {
namespace {

class DriverHost : public ::testing::Test {
 protected:
  void AddModule(const std::string& name, int references, const Strings& users = {}) {
    root_.Write(Format("sys/module/{}/refcnt", name), std::to_string(references));
    for (const std::string& user : users)
      root_.Write(Format("sys/module/{}/holders/{}", name, user), "");
  }

  const Scratch root_;
  const Layout layout_ = Layout::Below(root_.Path());
};

probe::Gpus GpusOf(uint32_t capability, const std::string& name = "NVIDIA GPU") {
  probe::Gpus gpus;
  gpus.add_gpus()->set_capability(capability);
  gpus.mutable_gpus(0)->set_name(name);
  return gpus;
}

v1::Driver::Parameter ParameterOf(const char* module, const char* name, const char* value) {
  v1::Driver::Parameter parameter;
  parameter.set_module(module);
  parameter.set_name(name);
  parameter.set_value(value);
  return parameter;
}

TEST_F(DriverHost, AModuleComesAfterAllThatItUses) {
  EXPECT_THAT(LoadedDriverModules(layout_), IsEmpty());
  AddModule("nvidia", 3, {"gdrdrv", "nvidia_drm", "nvidia_modeset"});
  AddModule("nvidia_modeset", 1, {"nvidia_drm"});
  AddModule("nvidia_drm", 1);
  EXPECT_THAT(LoadedDriverModules(layout_),
              ElementsAre("nvidia", "gdrdrv", "nvidia_modeset", "nvidia_drm"));
  EXPECT_FALSE(IsModuleInUse(layout_, "nvidia"));
  EXPECT_TRUE(IsModuleInUse(layout_, "nvidia_drm"));
}

TEST_F(DriverHost, NoProgramOfThisMachineIsRun) {
  EXPECT_THAT(Said(LoadModules(layout_, {"nvidia"})), HasSubstr("does not load"));
  EXPECT_EQ(DriverPackager::Detect(layout_), nullptr);
}

TEST_F(DriverHost, ATrialGivesBackTheKernelsPanicSetting) {
  const std::string panic = root_.Write("proc/sys/kernel/panic", "0\n");
  const std::string mask = root_.Path("run/modprobe.d/00-gpuform-guard.conf");
  Must(MakeFolders(root_.Path("run")));
  Must(GuardAgainstLoads(layout_));
  Must(BeginDriverTrial(layout_));
  Must(BeginDriverTrial(layout_));
  EXPECT_TRUE(ReadTrimmed(panic) != "0" && Exists(mask));
  Must(GuardAgainstLoads(layout_));
  EXPECT_TRUE(IsDriverOnTrial(layout_) && !Exists(mask));
  EndDriverTrial(layout_);
  EXPECT_EQ(ReadTrimmed(panic), "0");

  root_.Write("proc/sys/kernel/panic", "-1\n");
  Must(BeginDriverTrial(layout_));
  EndDriverTrial(layout_);
  EXPECT_EQ(ReadTrimmed(panic), "-1");
}

TEST_F(DriverHost, FindsDebiansRenamedModulesForBothKernels) {
  root_.Write("proc/sys/kernel/osrelease", "6.1.0-9-amd64\n");
  for (const char* kernel : {"6.1.0-9-amd64", "6.1.0-50-amd64"}) {
    root_.Write(Format("boot/vmlinuz-{}", kernel), "");
    root_.Write(
        Format("lib/modules/{}/modules.dep", kernel),
        "kernel/nvidiafb.ko:\nupdates/nvidia-current-open-uvm.ko.xz: x\nupdates/nvidia.ko:\n");
  }
  root_.Write("lib/modules/6.9.0-removed/modules.dep", "");
  root_.Write("lib/modules/6.1.0-9-amd64/kernel/nvidiafb.ko", "");
  root_.Write("lib/modules/6.1.0-9-amd64/updates/nvidia-current-open-uvm.ko.xz", "");
  EXPECT_THAT(KernelsToServe(layout_), ElementsAre("6.1.0-9-amd64", "6.1.0-50-amd64"));
  EXPECT_THAT(KeysOf(NvidiaModuleFiles(layout_, "6.1.0-9-amd64")), ElementsAre("nvidia_uvm"));
  EXPECT_FALSE(IsNvidiaModuleFile("updates/dkms/nvidia-fs.ko"));
  EXPECT_TRUE(IsKnownToModprobe(layout_, "6.1.0-9-amd64", "nvidiafb"));
  EXPECT_FALSE(IsKnownToModprobe(layout_, "6.1.0-9-amd64", "gdrdrv"));
}

TEST_F(DriverHost, ComparesParametersAsTheKernelReadsThem) {
  root_.Write("proc/driver/nvidia/params",
              "EnableMSI: 1\nDeviceFileMode: 438\nMask: 4294967295\nRegistryDwords: \"A=1;B=2\"\n");
  root_.Write("sys/module/nvidia_uvm/parameters/uvm_disable_hmm", "Y\n");
  ModuleParameters parameters;
  for (const auto& [name, value] : {std::pair("NVreg_EnableMSI", "0x1"),
                                    {"NVreg_DeviceFileMode", "0666"},
                                    {"NVreg_Mask", "-1"},
                                    {"NVreg_RegistryDwords", "A=1;B=2"},
                                    {"NVreg_NotShown", "7"}})
    *parameters.Add() = ParameterOf("nvidia", name, value);
  *parameters.Add() = ParameterOf("nvidia_uvm", "uvm_disable_hmm", "1");
  EXPECT_THAT(DescribeWrongParameters(layout_, parameters), IsEmpty());
  EXPECT_THAT(ModprobeSettings(parameters), HasSubstr("NVreg_RegistryDwords=\"A=1;B=2\"\n"));
  parameters.Mutable(0)->set_value("0");
  EXPECT_THAT(DescribeWrongParameters(layout_, parameters),
              ElementsAre("NVreg_EnableMSI of nvidia is 1, not 0"));
}

TEST_F(DriverHost, AVgpuIsToldFromAGpuByItsProfile) {
  for (const char* name : {"GRID A100-4C", "NVIDIA L40S-12Q", "NVIDIA A10-4Q"})
    EXPECT_EQ(IdOf(CheckDriverIsHosts(layout_, GpusOf(80, name))), "driver.foreign") << name;
  for (const char* name : {"NVIDIA A100-SXM4-80GB", "Tesla V100-PCIE-16GB", "NVIDIA H100 PCIe"})
    EXPECT_EQ(Said(CheckDriverIsHosts(layout_, GpusOf(80, name))), "ok") << name;
}

TEST(DriverSupport, DependsOnTheGpuTheBranchAndTheModules) {
  EXPECT_EQ(Said(CheckDriverSupportsGpus(GpusOf(120), "570.172.08", false)), "ok");
  EXPECT_EQ(Said(CheckDriverSupportsGpus(GpusOf(70), "580.95.05", true)), "ok");
  EXPECT_THAT(Said(CheckDriverSupportsGpus(GpusOf(120), "550.163.01", false)),
              HasSubstr("Use 570"));
  EXPECT_THAT(Said(CheckDriverSupportsGpus(GpusOf(120), "580.95.05", true)), HasSubstr("open"));
  EXPECT_THAT(Said(CheckDriverSupportsGpus(GpusOf(70), "580.95.05", false)), HasSubstr("Turing"));
  EXPECT_THAT(Said(CheckDriverSupportsGpus(GpusOf(70), "590.48.01", true)), HasSubstr("too old"));
}

TEST(SecureBoot, AKeyOfTheSameNameIsNotEnough) {
  const TrustedKeys keys = {
      .kernel =
          "0a1b I------ 1 perm 1f010000 0 0 asymmetri DKMS module signing key: 12ab: X509.rsa",
      .enrolled = "Serial Number:\n    1f:2e:3d:4c\nSubject: CN=DKMS module signing key"};
  EXPECT_EQ(WhySignatureIsRejected({"DKMS module signing key", "1F:2E:\n\t\t3D:4C"}, keys), "");
  EXPECT_NE(WhySignatureIsRejected({"DKMS module signing key", "1F:2E:3D:4D"}, keys), "");
  EXPECT_NE(WhySignatureIsRejected({"another key", "1F:2E:3D:4C"}, keys), "");
  EXPECT_EQ(WhySignatureIsRejected({}, keys), "they are not signed");
}

TEST(Runfile, ItsLogTellsWhatItInstalledFromWhatItDisplaced) {
  const RunfileLog log = ParseRunfileLog(
      "1.0-57017208 (570.172.08)\nNVIDIA Accelerated Graphics Driver for Linux-x86_64\n"
      "100: /usr/lib/libGL.so.1\n123 100644 0 0\n1: /usr/lib/libcuda.so.570.172.08\n456\n"
      "0: /usr/lib/a b.so\n/usr/lib/target\n2: /usr/lib/libEGL.so\nlibEGL.so.1\n120777 0 0\n");
  EXPECT_EQ(log.version, "570.172.08");
  EXPECT_THAT(log.installed, ElementsAre("/usr/lib/libcuda.so.570.172.08", "/usr/lib/a b.so"));
  EXPECT_THAT(log.displaced, ElementsAre("/usr/lib/libGL.so.1", "/usr/lib/libEGL.so"));
}

TEST(DriverPackages, OnlyAnotherDigestIsAnEdit) {
  EXPECT_THAT(FilesWithOtherDigests("??5?????? c /etc/a.conf\n.M.......    /usr/b\n"
                                    "missing     /usr/c\nS.5....T.    /usr/share/d e.cfg\n"),
              ElementsAre("/etc/a.conf", "/usr/share/d e.cfg"));
}

}  // namespace
}  // namespace gpuform::agent::driver_host_test
