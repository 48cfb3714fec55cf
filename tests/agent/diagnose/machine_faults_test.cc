// gpu.health, driver.* and packages.state: tables of facts, and the files that facts are read from.
#include <archive.h>
#include <archive_entry.h>
#include <google/protobuf/text_format.h>

#include "agent/diagnose/faults.h"
#include "agent/host/sandbox.h"
#include "tests/agent/diagnose/fake_host.h"

namespace gpuform::agent::doctor_test {
namespace {

struct MachineCase {
  const char* name;
  // Text of a facts::Machine, which is merged into the healthy one.
  std::string facts;
  const char* ids;
  // What the first finding says.
  Strings text;
};

void ExpectMachineFindings(const std::string& healthy, const std::vector<MachineCase>& cases) {
  for (const MachineCase& one : cases) {
    SCOPED_TRACE(one.name);
    facts::Machine machine;
    ASSERT_TRUE(google::protobuf::TextFormat::MergeFromString(healthy + one.facts, &machine));
    FindingSet findings;
    FindGpuFaults(machine, "", findings);
    FindPackageFaults(machine, findings);
    FinishReport({}, findings.report());
    ASSERT_EQ(Ids(findings.report()), one.ids);
    if (findings.all().empty()) continue;
    EXPECT_TRUE(Says(findings.report(), findings.all()[0].id(), one.text));
  }
}

constexpr char kOneHealthyGpu[] = R"(
  gpus { driver: "580.105.08" gpus { bus_id: "0000:01:00.0" capability: 120 } }
  pci_gpus { bus_id: "0000:01:00.0" }
)";

TEST(DoctorMachineFacts, ASickGpuIsNamedByItsBusId) {
  ExpectMachineFindings(
      kOneHealthyGpu,
      {
          {"healthy", "", ""},
          {"lost",
           R"(gpus { lost { bus_id: "0000:05:00.0" } })",
           "gpu.health",
           {"0000:05:00.0 cannot be opened"}},
          {"lost before NVML gave its address",
           R"(gpus { lost { name: "GPU 1" trouble: "gone" } } pci_gpus { bus_id: "0000:05:00.0" })",
           "gpu.health",
           {"0000:05:00.0 cannot be opened", "NVML says: gone."}},
          {"ECC",
           R"(gpus { gpus { bus_id: "0000:05:00.0" health { uncorrected_errors: 2 } } })",
           "gpu.health",
           {"0000:05:00.0 has uncorrected"}},
          {"off the bus",
           R"(pci_gpus { bus_id: "0000:05:00.0" fallen: true })",
           "gpu.health",
           {"0000:05:00.0 has fallen off the bus"}},
          {"given to a virtual machine",
           R"(pci_gpus { bus_id: "0000:05:00.0" driver: "vfio-pci" })", ""},
          {"denied to a container",
           R"(container: "docker" gpus { lost { bus_id: "0000:05:00.0" trouble: "lost" } })", ""},
          {"lost in a container",
           R"(container: "docker" gpus { lost { bus_id: "0000:05:00.0" trouble_reason: GPU_LOST } })",
           "gpu.health",
           {"belongs on its host"}},
          {"NVML hangs",
           R"(gpus { nvml_error: "any words" nvml_reason: NO_ANSWER })",
           "check.unknown",
           {"gpu.nvml", "--timeout"}},
      });
}

TEST(DoctorMachineFacts, TheDriversPartsMustFit) {
  ExpectMachineFindings(
      kOneHealthyGpu,
      {
          {"newer libraries",
           R"(driver_libraries: "/usr/lib/libcuda.so.580.126.09")",
           "driver.mismatch",
           {"580.105.08", "580.126.09"}},
          {"only NVML knows",
           "gpus { nvml_reason: DRIVER_VERSIONS_DIFFER }",
           "driver.mismatch",
           {"another version"}},
          {"cuda-compat", R"(driver_libraries: "/usr/local/cuda/compat/libcuda.so.590.44.01")", ""},
          {"proprietary modules",
           "gpus { proprietary_modules: true }",
           "driver.old",
           {"proprietary"}},
          {"no NVSwitch", R"(fabric_manager: "580.95.05")", ""},
          {"old Fabric Manager",
           R"(nvswitch: true fabric_manager: "580.95.05")",
           "driver.mismatch",
           {"Fabric Manager is 580.95.05"}},
          {"no Fabric Manager", "nvswitch: true", "driver.mismatch", {"has no Fabric Manager"}},
          {"new kernel",
           R"(kernels { release: "6.1.0-9" has_module: true } kernels { release: "6.1.0-30" })",
           "driver.reboot",
           {"6.1.0-30", "dkms"}},
      });
  ExpectMachineFindings(R"(pci_gpus { bus_id: "0000:01:00.0" capability: 120 })",
                        {
                            {"no driver", "", "driver.old", {"no driver is loaded"}},
                            {"the modules hide the GPU",
                             R"(gpus { driver: "580.105.08" proprietary_modules: true })",
                             "driver.old",
                             {"proprietary"}},
                        });
}

TEST(DoctorMachineFacts, WhatAGpuSaysOfItself) {
  const auto second = [](const char* health) {
    return Format(R"(gpus {{ gpus {{ bus_id: "b" health {{ {} }} }} }})", health);
  };
  ExpectMachineFindings(
      R"(gpus { driver: "580.105.08" gpus { bus_id: "a" health { fabric: READY nvlinks: 18 } } })",
      {
          {"healthy", second("fabric: READY nvlinks: 18 recovery: NONE remapped_rows: 3"), ""},
          {"reset", second("recovery: RESET"), "gpu.health", {"nvidia-smi -r -i b"}},
          {"reboot", second("recovery: REBOOT"), "gpu.health", {"needs a reboot"}},
          {"remap pending", second("remap_pending: true"), "gpu.health", {"next reset"}},
          {"remap failed", second("remap_failed: true"), "gpu.health", {"replaced"}},
          {"links down", second("fabric: READY nvlinks: 16"), "gpu.health", {"16 are up"}},
          {"MIG", second("fabric: IN_PROGRESS nvlinks: 0 mig_mode: true"), ""},
          {"denied to this user",
           R"(gpus { lost { name: "GPU 1" trouble_reason: ACCESS_DENIED } })",
           "check.unknown",
           {"GPU 1"}},
      });
}

// Before Hopper, NVML does not know the fabric.
TEST(DoctorMachineFacts, FabricManagerOfAnOlderNvswitchHost) {
  ExpectMachineFindings(
      std::string(kOneHealthyGpu) + "nvswitch: true ",
      {
          {"runs",
           R"(fabric_manager: "580.105.08" gpus { settings { fabric_manager_runs: true } })", ""},
          {"stopped",
           R"(fabric_manager: "580.105.08" gpus { settings {} })",
           "gpu.fabric",
           {"does not run"}},
          {"in a container, with an old package on the host",
           R"(fabric_manager: "570.86.10"
              gpus { settings { fabric_manager_runs: true fabric_manager_in_container: true } })",
           ""},
      });
}

TEST(DoctorMachineFacts, GpusStayInTheFabricForAWhileAfterFabricManagerHasStopped) {
  const auto severity = [](bool is_persistent, const char* settings) {
    const std::string gpu =
        Format(R"(gpus {{ name: "NVIDIA B200" health {{ fabric: READY persistence_mode: {} }} }})",
               is_persistent);
    facts::Machine machine;
    EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(Format(R"(fabric_manager: "580.105.08"
                  gpus {{ driver: "580.105.08" {0} {0} settings {{ {1} }} }})",
                                                                     gpu, settings),
                                                              &machine));
    FindingSet findings;
    FindGpuFaults(machine, "", findings);
    for (const v1::Finding& finding : findings.all()) {
      if (finding.id() == FindingId::kGpuFabric)
        return v1::Finding::Severity_Name(finding.severity());
    }
    return std::string();
  };
  EXPECT_EQ(severity(false, ""), "ERROR");
  EXPECT_EQ(severity(true, ""), "WARNING");
  EXPECT_EQ(severity(false, "fabric_manager_runs: true"), "");
  EXPECT_EQ(severity(false, "is_virtual_machine: true"), "");
}

TEST(DoctorMachineFacts, SettingsMatterWhereGpusArePeersOnPcie) {
  const auto pair = [](const char* health, const char* settings) {
    return Format(
        R"(gpus {{ gpus {{ capability: 120 health {{ {0} }} }} gpus {{ capability: 120 health {{ {0} }} }}
                   settings {{ {1} }} }})",
        health, settings);
  };
  constexpr char kAcs[] = R"(gpus { redirecting_bridges: "0000:00:01.1" })";
  ExpectMachineFindings(
      R"(gpus { driver: "580.105.08" })",
      {
          {"healthy", pair("peers: 1 bar1_bytes: 137438953472", R"(gpus { iommu: "identity" })"),
           ""},
          {"ACS", pair("peers: 1", kAcs), "gpu.settings", {"0000:00:01.1", "To confirm"}},
          {"IOMMU", pair("peers: 1", R"(gpus { iommu: "DMA" })"), "gpu.settings", {"iommu=pt"}},
          {"BAR1", pair("peers: 1 bar1_bytes: 268435456", ""), "gpu.settings", {"256.0 MiB"}},
          {"no peer access", pair("peers: 0 bar1_bytes: 268435456", kAcs), ""},
          {"an NVLink bridge", pair("peers: 1 nvlinks: 12", kAcs), ""},
          {"NVSwitches", pair("peers: 1 fabric: READY", kAcs), ""},
          {"not root", pair("peers: 1", "acs_unreadable: true"), "check.unknown", {"as root"}},
      });
}

TEST(DoctorMachineFacts, ThePackageManager) {
  ExpectMachineFindings(
      R"(package_manager: "apt")",
      {
          {"at rest", "", ""},
          {"interrupted", "dpkg_interrupted: true", "packages.state", {"dpkg was interrupted"}},
          {"at work",
           R"x(package_lock_holder: "process 7 (apt)" broken_packages: "a (unpacked)")x",
           "packages.state",
           {"process 7 (apt) holds apt's lock"}},
      });
}

TEST(DoctorMachine, AHostWithNoGpuIsFine) {
  const v1::Report report = FakeHost().Doctor();
  EXPECT_EQ(Ids(report), "");
  EXPECT_EQ(ResultsOf(report, "gpu.health"), "SKIPPED");
}

TEST(DoctorMachine, AKernelRunsOnEachIdleGpu) {
  FakeHost host;
  host.SimulateGpus(3);
  host.gpus.mutable_gpus(1)->set_idle(false);
  EXPECT_EQ(Ids(host.Doctor()), "");
  EXPECT_EQ(ResultsOf(host.Doctor(), "gpu.kernel"), "SKIPPED PASS PASS");
  EXPECT_EQ(ResultsOf(host.Doctor({.is_static = true}), "gpu.kernel"), "");

  for (const auto& [reason, text] :
       {std::pair(v1::Check::WRONG_RESULTS, "0000:03:00.0 computes wrong"),
        {v1::Check::REASON_UNSPECIFIED, "a test kernel does not run"}}) {
    host.answer_probe = [why = reason](const probe::Request& request) {
      const bool fails = request.kernel().uuid() == "GPU-3";
      probe::Result result = ProbeResult(fails ? v1::Check::FAIL : v1::Check::PASS, "any words");
      if (fails) result.set_reason(why);
      return result;
    };
    const v1::Report report = host.Doctor();
    EXPECT_EQ(Errors(report), "gpu.health");
    EXPECT_TRUE(Says(report, "gpu.health", {text}));
  }
}

TEST(DoctorMachine, TheBusIsComparedWithTheDriverButNotInAContainer) {
  FakeHost host;
  host.SimulateGpus(8);
  host.gpus.mutable_gpus()->RemoveLast();
  EXPECT_TRUE(Says(host.Doctor(), "gpu.health", {"The bus has 8 GPUs, and the driver offers 7"}));
  host.Write("/.dockerenv");
  const v1::Report report = host.Doctor();
  EXPECT_EQ(Ids(report), "");
  EXPECT_EQ(ResultsOf(report, "driver.reboot"), "SKIPPED");
}

TEST(DoctorMachine, ADriverThatIsTooOld) {
  FakeHost host;
  host.Write("/etc/os-release", "ID=debian\nVERSION_ID=\"12\"\n");
  const FakeVenv env(host);
  for (const auto& [driver, cuda, errors] : {std::tuple("580.105.08", "12.8", ""),
                                             {"580.105.08", "13.1", ""},
                                             {"570.124.06", "13.0", "driver.old"}}) {
    host.Remove(env.Site("*"));
    env.Torch("2.9.1", cuda);
    host.SimulateGpus(1, driver);
    EXPECT_EQ(Errors(host.Doctor({.python = "/opt/env"})), errors) << driver << " " << cuda;
  }
  EXPECT_TRUE(Says(host.Doctor({.python = "/opt/env"}), "driver.old",
                   {"580 or later", "`driver: {version: 580}`", "`source: compat`"}));

  // Native code shows its CUDA by what it links, and cuda-compat can make up for the driver.
  const std::string user =
      host.Library("/opt/user.so", {.needs = {host.Library("/usr/lib/libcudart.so.13")}});
  EXPECT_EQ(Errors(host.Doctor({.elf = user})), "driver.old");
  host.Link("/opt/compat/libcuda.so.1",
            host.Library("/opt/compat/libcuda.so.580.95.05", {.soname = "libcuda.so.1"}));
  EXPECT_EQ(Errors(host.Doctor({.elf = user, .environment = {"LD_LIBRARY_PATH=/opt/compat"}})), "");
}

TEST(DoctorMachine, OnlyAKernelThatCanBootNeedsTheModule) {
  FakeHost host;
  host.SimulateGpus();
  host.Write("/lib/modules/6.1.0-9-amd64/updates/dkms/nvidia.ko");
  host.Write("/lib/modules/6.1.0-30-amd64/left-by-a-removed-kernel");
  host.Write("/boot/vmlinuz-6.1.0-9-amd64");
  EXPECT_EQ(Ids(host.Doctor()), "");
  host.Write("/boot/vmlinuz-6.1.0-30-amd64");
  EXPECT_EQ(Errors(host.Doctor()), "driver.reboot");
  EXPECT_TRUE(Says(host.Doctor(), "driver.reboot", {"6.1.0-30-amd64"}));
}

// As Debian and Ubuntu make it: a plain archive of microcode, and then a compressed one.
std::string InitramfsWith(const std::string& version) {
  const auto pack = [](int (*add_filter)(archive*), int (*set_format)(archive*), const char* name,
                       const std::string& content) {
    std::string packed(1 << 16, '\0');
    size_t size = 0;
    const std::unique_ptr<archive, decltype(&archive_write_free)> writer(archive_write_new(),
                                                                         archive_write_free);
    add_filter(writer.get());
    set_format(writer.get());
    archive_write_open_memory(writer.get(), packed.data(), packed.size(), &size);
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                              archive_entry_free);
    archive_entry_set_pathname(entry.get(), name);
    archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
    archive_entry_set_size(entry.get(), static_cast<int64_t>(content.size()));
    EXPECT_EQ(archive_write_header(writer.get(), entry.get()), ARCHIVE_OK);
    archive_write_data(writer.get(), content.data(), content.size());
    archive_write_close(writer.get());
    return packed.substr(0, size);
  };
  const std::string modinfo = Format("ELF{0}srcversion=1.2{0}version={1}{0}", '\0', version);
  const std::string module =
      pack(archive_write_add_filter_xz, archive_write_set_format_raw, "module", modinfo);
  return pack(archive_write_add_filter_none, archive_write_set_format_cpio_newc, "ucode.bin", "x") +
         std::string(512, '\0') +
         pack(archive_write_add_filter_zstd, archive_write_set_format_cpio_newc,
              "usr/lib/modules/6.1.0-9/updates/dkms/nvidia.ko.xz", module);
}

TEST(DoctorMachine, AnOldModuleInTheInitramfsIsNamed) {
  FakeHost host;
  host.SimulateGpus(1, "570.124.06");
  host.Write("/boot/vmlinuz-6.1.0-9");
  host.Write("/boot/initrd.img-6.1.0-9", InitramfsWith("570.124.06"));
  host.Write("/lib/modules/6.1.0-9/updates/dkms/nvidia.ko");
  EXPECT_EQ(Ids(host.Doctor()), "");

  host.Remove("/usr/lib/libcuda.so*");
  host.Link("/usr/lib/libcuda.so.1",
            host.Library("/usr/lib/libcuda.so.580.105.08", {.soname = "libcuda.so.1"}));
  v1::Report report = host.Doctor();
  EXPECT_EQ(Errors(report), "driver.mismatch driver.reboot");
  EXPECT_TRUE(Says(
      report, "driver.mismatch",
      {"/boot/initrd.img-6.1.0-9 holds the module 570.124.06", "update-initramfs -u -k 6.1.0-9"}));

  host.Write("/boot/initrd.img-6.1.0-9", InitramfsWith("580.105.08"));
  report = host.Doctor();
  EXPECT_EQ(Errors(report), "driver.mismatch");
  EXPECT_TRUE(Says(report, "driver.mismatch", {"Drain the host and reboot it"}));
}

std::string DpkgStanza(const std::string& name, const std::string& state,
                       const std::string& version) {
  return Format("Package: {}\nStatus: install ok {}\nArchitecture: all\nVersion: {}\n\n", name,
                state, version);
}

TEST(DoctorMachine, FabricManagerMattersOnlyWithAnNvswitch) {
  FakeHost host;
  host.SimulateGpus();
  host.Write("/var/lib/dpkg/status",
             DpkgStanza("nvidia-fabricmanager", "installed", "580.95.05-1"));
  EXPECT_EQ(Ids(host.Doctor()), "");
  host.Write("/proc/driver/nvidia-nvswitch/devices/0000:09:00.0/information");
  EXPECT_TRUE(Says(host.Doctor(), "driver.mismatch", {"Fabric Manager is 580.95.05"}));
}

TEST(DoctorMachine, ThePackageThatFailedIsNamedBeforeThoseThatWaitForIt) {
  FakeHost host;
  host.Write("/var/lib/dpkg/status", DpkgStanza("cuda-drivers", "unpacked", "1") +
                                         DpkgStanza("nvidia-dkms-580", "half-configured", "1"));
  const v1::Report report = host.Doctor();
  ASSERT_EQ(Errors(report), "packages.state");
  EXPECT_EQ(report.findings(0).subject(), "nvidia-dkms-580");
}

}  // namespace
}  // namespace gpuform::agent::doctor_test
