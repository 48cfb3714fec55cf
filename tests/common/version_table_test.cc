#include "common/report/version_table.h"

#include "common/report/host_ranges.h"
#include "common/report/json.h"
#include "tests/support.h"

namespace gpuform {
namespace version_table_test {

struct Machine {
  std::string model = "NVIDIA H100";
  int gpus = 8;
  int lost = 0;
  std::string driver = "580.105.08";
  std::string toolkit = "13.0.1";
  std::string torch = "2.9.1+cu130";
  std::string torch_cuda = "13.0";
};

v1::Report ReportOf(const Machine& machine) {
  v1::Report report;
  report.set_state(v1::Report::VERIFIED);
  report.mutable_kind()->set_gpu_model(machine.model);
  report.mutable_kind()->set_driver(machine.driver);
  for (int i = 0; i < machine.gpus; ++i) {
    v1::GpuHealth& gpu = *report.add_gpus();
    gpu.set_model(machine.model);
    gpu.set_lost(i < machine.lost);
  }
  v1::InstalledToolkit& toolkit = *report.add_toolkits();
  toolkit.set_release(machine.toolkit);
  toolkit.set_is_default(true);
  v1::FoundEnvironment::Package& torch = *report.add_environments()->add_packages();
  torch.set_name("torch");
  torch.set_version(machine.torch);
  torch.set_cuda(machine.torch_cuda);
  return report;
}

class VersionTableTest : public testing::Test {
 protected:
  void AddReports(int hosts, const v1::Report& report) {
    for (int i = 0; i < hosts; ++i)
      reports_.push_back({Format("gpu{:02}", reports_.size() + 1), report});
  }
  void Add(int hosts, const Machine& machine = {}) { AddReports(hosts, ReportOf(machine)); }

  // For each odd row, its hosts and its odd columns.
  Strings Odd() const {
    Strings odd;
    for (const Json& row : VersionTableJson(GroupByVersions(reports_))) {
      if (row["odd"].empty()) continue;
      odd.push_back(HostRangesText(row["hosts"].get<Strings>(), 9) + ": " +
                    Join(row["odd"].get<Strings>()));
    }
    return odd;
  }
  std::string Text(bool color = false) const {
    return VersionTableText(GroupByVersions(reports_), reports_, color);
  }

  std::vector<HostReport> reports_;
};

TEST_F(VersionTableTest, EqualHostsShareARowAndOddCellsAreMarked) {
  Add(1, {.driver = "570.124.06"});
  Add(9);
  Add(2, {.torch = "2.10.0", .torch_cuda = "12.8"});
  v1::Report silent = ReportOf({.driver = "535.1"});
  silent.set_state(v1::Report::UNREACHABLE);
  AddReports(1, silent);
  EXPECT_EQ(Text(), R"(HOSTS  GPUS      DRIVER        TOOLKIT  TORCH           NAMES
    9  8 x H100  580.105.08    13.0.1   2.9.1+cu130     gpu[02-10]
    2  8 x H100  580.105.08    13.0.1   2.10.0+cu128 *  gpu[11-12]
    1  8 x H100  570.124.06 *  13.0.1   2.9.1+cu130     gpu01
    1  ?         ?             ?        ?               gpu13

* is odd, on 3 hosts.
? is not known.
13 hosts: 12 verified, 1 unreachable. Without --table, status says why.
)");
  EXPECT_THAT(Text(true), HasSubstr("\x1b[33m570.124.06 *\x1b[0m  13.0.1"));
}

TEST_F(VersionTableTest, EachGpuModelHasItsOwnUsualValues) {
  Add(20);
  Add(3, {.model = "NVIDIA A100", .gpus = 4, .driver = "535.1", .toolkit = "12.2.2"});
  Add(2, {.model = "", .gpus = 0, .driver = "", .torch = "2.9.1+cpu"});
  EXPECT_THAT(Odd(), IsEmpty());
  Add(1, {.model = "NVIDIA A100", .gpus = 4, .toolkit = "12.2.2"});
  EXPECT_THAT(Odd(), ElementsAre("gpu26: driver"));
}

TEST_F(VersionTableTest, TheOnlyHostOfAModelIsComparedWithTheFleet) {
  Add(1);
  Add(1, {.model = "NVIDIA L4"});
  Add(1, {.model = "NVIDIA A10", .driver = "535.1"});
  EXPECT_THAT(Odd(), ElementsAre("gpu03: driver"));
  Add(1);
  EXPECT_THAT(Odd(), ElementsAre("gpu03: gpus, driver", "gpu02: gpus"));
}

TEST_F(VersionTableTest, NeitherSideOfANearTieIsOddButAStragglerIs) {
  Add(5);
  Add(5, {.toolkit = "13.1.0"});
  EXPECT_THAT(Odd(), IsEmpty());
  Add(4);
  Add(1, {.toolkit = "12.4.1"});
  EXPECT_THAT(Odd(), ElementsAre("gpu15: toolkit"));
  Add(1);
  EXPECT_THAT(Odd(), ElementsAre("gpu[06-10]: toolkit", "gpu15: toolkit"));
}

TEST_F(VersionTableTest, SevenGpusAmongEightAreOdd) {
  Add(2);
  Add(1, {.gpus = 7});
  EXPECT_THAT(Odd(), ElementsAre("gpu03: gpus"));
}

TEST_F(VersionTableTest, ALostGpuOrAMissingDriverIsOddHoweverCommon) {
  Add(3, {.lost = 1});
  Add(1);
  Add(2, {.model = "NVIDIA device 0x2330", .driver = ""});
  EXPECT_THAT(Odd(), ElementsAre("gpu[01-03]: gpus", "gpu[05-06]: driver"));
  EXPECT_THAT(Text(), HasSubstr("7 x H100, 1 lost *"));
}

TEST_F(VersionTableTest, TorchIsComparedWithItsCudaLabel) {
  Add(1);
  Add(1, {.torch = "2.9.1"});
  Add(1, {.torch = "2.9.1", .torch_cuda = "12.8"});
  EXPECT_EQ(GroupByVersions(reports_).size(), 2);
  EXPECT_THAT(Odd(), ElementsAre("gpu03: torch"));
}

TEST_F(VersionTableTest, AToolkitThatTellsOnlyItsMinorVersionMayBeTheUsualOne) {
  Add(4);
  Add(1, {.toolkit = "13.0"});
  Add(1, {.toolkit = "13.0.2"});
  EXPECT_THAT(Odd(), ElementsAre("gpu06: toolkit"));
}

TEST_F(VersionTableTest, WhatIsNotKnownIsNeverOddAndMakesNothingOdd) {
  v1::Report unmanaged = ReportOf({.gpus = 0});
  unmanaged.clear_environments();
  AddReports(4, unmanaged);
  v1::Report changing = ReportOf({});
  changing.clear_toolkits();
  changing.mutable_plan()->set_busy(true);
  AddReports(1, changing);
  Add(1);
  EXPECT_THAT(Odd(), IsEmpty());
  EXPECT_THAT(Text(), AllOf(HasSubstr("? x H100"), HasSubstr("only in a playbook's environments")));
  EXPECT_EQ(VersionsOf(changing).cells[kToolkitColumn].text, "");
}

TEST_F(VersionTableTest, HavingNoneIsAValue) {
  Add(4);
  v1::Report bare = ReportOf({});
  bare.mutable_toolkits(0)->set_is_default(false);
  bare.mutable_environments(0)->clear_packages();
  AddReports(1, bare);
  EXPECT_THAT(Odd(), ElementsAre("gpu05: toolkit, other_toolkits, torch"));
  EXPECT_THAT(Text(), HasSubstr("none *   13.0.1 *        none *"));
}

TEST_F(VersionTableTest, ANodesTextStaysOneShortPrintableLine) {
  Add(1, {.driver = "a\nb\x1b[2J" + std::string(100000, 'c')});
  EXPECT_THAT(Text(), AllOf(HasSubstr("a b\\x1b[2Jccc"), testing::SizeIs(testing::Lt(600))));
}

TEST(HostRanges, NeighboursThatCountUpBecomeARange) {
  EXPECT_EQ(HostRangesText({"gpu08", "gpu09", "gpu10", "gpu12", "head"}, 9),
            "gpu[08-10], gpu12, head");
  EXPECT_EQ(HostRangesText({"n9", "n10", "n011"}, 9), "n[9-10], n011");
  EXPECT_EQ(HostRangesText({"r2-g1.dc1.example", "r2-g2.dc1.example"}, 9), "r2-g[1-2].dc1.example");
  EXPECT_EQ(HostRangesText({"a1", "a2", "b", "c1", "c2"}, 1), "a[1-2] and 3 more");
}

}  // namespace version_table_test
}  // namespace gpuform
