#include "agent/inspect/gpus.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace {

// Against what real hosts have in /proc and on their PCI bus.
class RealSamples : public testing::Test {
 protected:
  void SetUp() override {
    if (SamplePath("gpu").empty()) GTEST_SKIP() << "the samples are absent; see GPUFORM_TEST_DATA";
  }
  static std::string Sample(const std::string& name) {
    return Must(ReadFile(SamplePath("gpu/" + name)));
  }

  void PlugIn(const std::string& address, const std::string& device,
              const char* kind = "0x030200\n") {
    const std::string folder = "sys/bus/pci/devices/0000:" + address;
    scratch_.Write(folder + "/vendor", "0x10de\n");
    scratch_.Write(folder + "/device", "0x" + Lower(device) + "\n");
    scratch_.Write(folder + "/class", kind);
  }
  probe::Gpus Find() { return FindGpus(Layout::Below(scratch_.Path())); }

  Scratch scratch_;
};

TEST_F(RealSamples, EveryBannerGivesItsVersionAndKind) {
  for (const auto& [name, version] :
       std::map<std::string, std::string>{{"open.525-no-date", "525.60.11"},
                                          {"open.565", "565.57.01"},
                                          {"open.580", "580.105.08"},
                                          {"proprietary.384", "384.98"}}) {
    scratch_.Write("proc/driver/nvidia/version", Sample("proc-version." + name + ".txt"));
    EXPECT_EQ(Find().driver(), version);
    EXPECT_EQ(Find().proprietary_modules(), name.starts_with("proprietary"));
  }
}

TEST_F(RealSamples, TheBusShowsEightGpusWithNoDriverAndProcNamesThem) {
  for (const std::string& line : Split(Sample("lspci.8x-rtxpro6000-server.txt"), "\n")) {
    PlugIn(Split(line, " ")[0], Split(line, " ")[6]);
  }
  PlugIn("99:00.1", "22e8", "0x040300\n");  // A card's audio function.
  ASSERT_EQ(Find().gpus_size(), 8);
  EXPECT_EQ(Find().gpus(7).capability(), 120);
  EXPECT_EQ(Find().driver(), "");

  scratch_.Write("proc/driver/nvidia/gpus/0000:06:00.0/information",
                 Sample("proc-information.rtxpro6000-server.595.txt"));
  EXPECT_EQ(Find().gpus(0).name(), "NVIDIA RTX PRO 6000 Blackwell Server Edition");
}

TEST_F(RealSamples, DeviceIdsGiveTheCapabilityOfTheirProducts) {
  const std::map<std::string, uint32_t> products = {
      {"Tesla T4", 75},  {"NVIDIA A100", 80},   {"NVIDIA A10G", 86},  {"RTX 3060", 86},
      {"NVIDIA L4", 89}, {"RTX 40[6-9]0", 89},  {"H[12]00", 90},      {"B200", 100},
      {"B300", 103},     {"RTX PRO 6000", 120}, {"RTX 50[5-9]0", 120}};
  int seen = 0;
  for (const std::string& row : Split(Sample("pci-ids.595.45.04.tsv"), "\n")) {
    for (const auto& [product, capability] : products) {
      if (!GlobMatches("*" + product + "*", row)) continue;
      PlugIn("01:00.0", row.substr(0, 4));
      EXPECT_EQ(Find().gpus(0).capability(), capability) << row;
      ++seen;
    }
  }
  EXPECT_GT(seen, 50);
}

}  // namespace
}  // namespace gpuform::agent
