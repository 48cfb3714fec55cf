// Which driver each generation returns to, and how long a journal waits for its reboot.
#include "agent/host/boot.h"
#include "agent/resources/driver_sets.h"
#include "agent/state/journal.h"
#include "agent/state/node_access.h"
#include "tests/support.h"

namespace gpuform::agent::driver_records_test {
namespace {

stored::DriverSet SetOf(const std::string& version, const Strings& other_packages = {}) {
  stored::DriverSet set;
  set.set_version(version);
  for (const std::string& name : other_packages) {
    set.add_packages()->set_name(name);
    set.mutable_packages()->rbegin()->set_version("1.0");
  }
  return set;
}

// Takes `node` to a generation, with a change from one driver to another.
void Switch(stored::Node& node, uint32_t generation, const stored::DriverSet& from,
            const stored::DriverSet& to) {
  stored::DriverSwitch change;
  *change.mutable_from() = from;
  *change.mutable_to() = to;
  stored::Node next = node;
  next.set_generation(generation);
  next.set_newest_generation(std::max(generation, node.newest_generation()));
  RecordDriverSwitch(node, change, next);
  node = next;
}

// The version for each generation, or "now" for one that has the present driver.
Strings DriversOf(const stored::Node& node) {
  Strings versions;
  for (uint32_t number = 0; number <= node.newest_generation(); ++number) {
    const stored::DriverSet* set = EarlierDriverOf(node, number);
    versions.push_back(set == nullptr ? "now" : set->version());
  }
  return versions;
}

TEST(DriverRecords, EachGenerationReturnsToTheDriverThatItHad) {
  stored::Node node;
  node.set_generation(1);
  node.set_newest_generation(1);
  Switch(node, 2, SetOf("570"), SetOf("580"));
  Switch(node, 3, SetOf("580"), SetOf("590"));
  EXPECT_THAT(DriversOf(node), ElementsAre("570", "570", "580", "now"));
  // A repair undoes drift, which no generation is to return to.
  Switch(node, 3, SetOf("595"), SetOf("590"));
  EXPECT_THAT(DriversOf(node), ElementsAre("570", "570", "580", "now"));
  Switch(node, 1, SetOf("590"), SetOf("570"));
  EXPECT_THAT(DriversOf(node), ElementsAre("now", "now", "580", "590"));
  Switch(node, 3, SetOf("570"), SetOf("590"));
  EXPECT_THAT(DriversOf(node), ElementsAre("570", "570", "580", "now"));
}

TEST(DriverRecords, APackageThatWasAlwaysThereIsNotRemovedByADistantRollback) {
  stored::Node node;
  Switch(node, 1, SetOf("570"), SetOf("580", {"nvidia-added"}));
  Switch(node, 2, SetOf("580", {"nvidia-added", "nvidia-support"}), SetOf("590"));
  EXPECT_NE(FindPackage(*EarlierDriverOf(node, 0), "nvidia-support"), nullptr);
  EXPECT_EQ(FindPackage(*EarlierDriverOf(node, 0), "nvidia-added"), nullptr);
}

TEST(DriverRecords, ARollbackKeepsTheMonitorsAndModulesThatTheHostHasNow) {
  stored::DriverSet earlier;
  stored::DriverSet now;
  for (const char* module : {"nvidia", "gdrdrv"}) earlier.add_modules(module);
  for (const char* module : {"nvidia", "nvidia_uvm", "nvidia_peermem"}) now.add_modules(module);
  for (const char* unit : {"nvidia-fabricmanager.service", "dcgm.service"})
    earlier.add_running_units(unit);
  for (const char* unit : {"nvidia-persistenced.service", "nvidia-dcgm.service"})
    now.add_running_units(unit);
  const stored::DriverSet merged = WithPresentCompany(earlier, now);
  EXPECT_THAT(merged.modules(), ElementsAre("nvidia", "nvidia_peermem"));
  EXPECT_THAT(merged.running_units(),
              ElementsAre("nvidia-fabricmanager.service", "nvidia-dcgm.service"));
  EXPECT_THAT(WithPresentCompany({}, now).modules(), IsEmpty());
}

TEST(DriverRecords, UbuntusEmptyPackagesOfAnOlderBranchAreNotTheDriver) {
  const Scratch root;
  InstalledPackages installed;
  for (const auto& [name, version] : {std::pair("libnvidia-compute-550", "550.163.01-0ubuntu1"),
                                      {"libnvidia-compute-580", "580.95.05-0ubuntu1"},
                                      {"nvidia-settings", "590.48.01-0ubuntu1"}}) {
    installed.whole[name].set_name(name);
    installed.whole[name].set_version(version);
  }
  const NodeSnapshot snapshot(Layout::Below(root.Path()), {}, {});
  EXPECT_EQ(Must(ReadDriverSet(snapshot, installed)).version(), "580.95.05");
}

TEST(DriverRecords, ANodeIsBusyOnlyWhileItsRebootCanStillCome) {
  const Scratch root;
  const Layout layout = Layout::Below(root.Path());
  root.Write("proc/sys/kernel/random/boot_id", "this\n");
  stored::Journal journal = StartJournal("someone", stored::Journal::AWAITING_BOOT);
  journal.mutable_continuation()->set_boot_id("this");
  journal.mutable_continuation()->set_uptime_seconds(Uptime().count());
  EXPECT_EQ(IdOf(UnfinishedChangeError(layout, journal)), "node.busy");
  journal.set_phase(stored::Journal::SWITCHING);
  EXPECT_EQ(IdOf(UnfinishedChangeError(layout, journal)), "change.interrupted");
}

}  // namespace
}  // namespace gpuform::agent::driver_records_test
