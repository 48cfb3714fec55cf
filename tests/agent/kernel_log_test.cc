#include "agent/inspect/kernel_log.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace {

// Each Xid as "BUS CODE CLASS xCOUNT".
std::string XidsIn(const Strings& messages) {
  std::string records;
  for (size_t i = 0; i < messages.size(); ++i)
    records += Format("4,{},5140900,-;{}\n SUBSYSTEM=pci\n", 700 + i, messages[i]);
  const probe::KernelLog log = ParseKernelLog(records);
  EXPECT_EQ(log.last_sequence(), 699 + messages.size());
  Strings lines;
  for (const v1::Xid& xid : log.xids()) {
    lines.push_back(Format("{} {} {} x{}", xid.bus_id(), xid.code(),
                           v1::Xid::Class_Name(xid.error_class()), xid.count()));
  }
  return Join(lines, "; ");
}

TEST(KernelLog, EachXidHasItsClass) {
  for (const auto& [report, expected] : std::vector<std::pair<std::string, std::string>>{
           {"13, pid=9, name=python, Graphics SM Warp Exception", "13 APPLICATION"},
           {"31, pid=9, name=a;b, Ch 00000008, MMU Fault", "31 APPLICATION"},
           {"43, pid=9, Ch 00000008", "43 NOTICE"},
           {"45, pid=9, Ch 00000010", "45 NOTICE"},
           {"48, An uncorrectable double bit error", "48 RESET"},
           {"79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", "79 REBOOT"},
           {"119, Timeout after 6s", "119 RESET"},
           {"145, RLW_SRC_TRACK Nonfatal XC0 i0 Link 00", "145 NOTICE"},
           {"149, NETIR_INT  Fatal   XC0 i0 Link -1", "149 RESET"},
           {"154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
            "154 RESET"},
           {"154, GPU recovery action changed from 0x0 (None) to 0x2 (OS Reboot)", "154 REBOOT"},
           {"154, GPU recovery action changed from 0x2 (OS Reboot) to 0x0 (None)", "154 NOTICE"},
           {"199, something new", "199 OTHER"}}) {
    EXPECT_EQ(XidsIn({"NVRM: Xid (PCI:0000:b4:00): " + report}),
              Format("0000:b4:00.0 {} x1", expected));
  }
}

TEST(KernelLog, TheOtherFormsOfAReport) {
  EXPECT_EQ(XidsIn({"NVRM: Xid (PCI:0018:01:00 GPU-I:05): 94, pid=7, Contained: SM"}),
            "0018:01:00.0 94 APPLICATION x1");
  EXPECT_EQ(XidsIn({"NVRM: Xid (0000:03:00): 62, 0a1b"}), "0000:03:00.0 62 RESET x1");
  EXPECT_EQ(XidsIn({"NVRM: GPU 0000:01:00.0: GPU has fallen off the bus."}),
            "0000:01:00.0 79 REBOOT x1");
  EXPECT_EQ(XidsIn({"NVRM: The NVIDIA GPU 0000:18:00.0\\x0aNVRM: (PCI ID: 10de:2901) installed in "
                    "this system has\\x0aNVRM: fallen off the bus and is not responding",
                    "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64"}),
            "0000:18:00.0 79 REBOOT x1");
  EXPECT_EQ(
      XidsIn({"nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress",
              "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Severity 0 Engine instance 32",
              "nvidia-nvswitch1: SXid (PCI:0000:c5:00.0): 20034, Fatal, Link 12 LTSSM Fault Up"}),
      "0000:05:00.0 12028 NOTICE x1; 0000:c5:00.0 20034 RESET x1");
  EXPECT_EQ(XidsIn({"r8169 0000:02:00.0 eth0: RTL8168h, XID 541, IRQ 130", "NVRM: Xid (",
                    "NVRM: Xid (x): 1,"}),
            "");
}

TEST(KernelLog, RepeatsAreCountedUntilTheDriverIsLoadedAgain) {
  const std::string xid = "NVRM: Xid (PCI:0000:01:00): 13, Graphics Exception";
  EXPECT_EQ(XidsIn({xid, "eth0: up", xid}), "0000:01:00.0 13 APPLICATION x2");
  EXPECT_EQ(XidsIn({xid, xid, "nvidia-nvlink: Nvlink Core is being initialized", xid}),
            "0000:01:00.0 13 APPLICATION x1");
}

TEST(KernelLog, QuotesWhatWasSaidOfTheDriverSinceAMessage) {
  EXPECT_THAT(DriverMessagesIn("4,7,1,-;NVRM: earlier\n6,8,2,-;eth0: link up\n"
                               "4,9,3,-;NVRM: No NVIDIA GPU found.\\x0aNVRM: more\n DEVICE=+pci:0\n"
                               "5,10,4,-;Loading of unsigned module is rejected\n",
                               7),
              ElementsAre("NVRM: No NVIDIA GPU found.", "Loading of unsigned module is rejected"));
}

}  // namespace
}  // namespace gpuform::agent
