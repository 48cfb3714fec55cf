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
