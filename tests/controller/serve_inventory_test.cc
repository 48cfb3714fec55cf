// How `gpuform serve` follows its inventory. The tests give it the time.
#include "common/folder.h"
#include "controller/watch/alerts.h"
#include "controller/watch/inventory_watch.h"
#include "tests/support.h"

namespace gpuform::controller::serve_inventory_test {
namespace {

class InventoryFiles : public ::testing::Test {
 protected:
  void Write(const std::string& name, const std::string& text) const { scratch_.Write(name, text); }

  void Watch(const std::string& name) {
    watch_ = std::make_unique<InventoryWatch>(
        scratch_.Path(name), [path = scratch_.Path(name)]() -> InventoryWatch::Hosts {
          ASSIGN_OR_RETURN(const Inventory inventory, Inventory::Load(path));
          return inventory.hosts;
        });
  }

  // Each reading in so many seconds: "error", or its hosts, each with its port.
  Strings ReadingsIn(int seconds) {
    Strings readings;
    for (int second = 0; second < seconds; ++second) {
      const auto hosts = watch_->Poll(now_ += 1000);
      if (!hosts) continue;
      Strings names;
      for (const Host& host : hosts->value_or(std::vector<Host>()))
        names.push_back(Format("{}:{}", host.name, host.port));
      readings.push_back(hosts->ok() ? Join(names, " ") : "error");
    }
    return readings;
  }

  const Scratch scratch_;
  std::unique_ptr<InventoryWatch> watch_;
  int64_t now_ = 0;
};

TEST_F(InventoryFiles, AFileIsReadOnlyOnceItHasStoppedChanging) {
  Write("hosts.ini", "[gpu]\na\n");
  Watch("hosts.ini");
  Write("notes", "no part of it");
  EXPECT_THAT(ReadingsIn(5), IsEmpty());
  for (const char* text : {"", "[gpu]\nb\n", "[gpu]\nb\nc\n"}) {
    Write("hosts.ini", text);
    EXPECT_THAT(ReadingsIn(2), IsEmpty());
  }
  EXPECT_THAT(ReadingsIn(100), ElementsAre("b:7447 c:7447"));
}

TEST_F(InventoryFiles, AnsiblesFoldersAndVariablesAreFollowed) {
  Write("site/hosts.ini", "[gpu]\na\n");
  Watch("site/hosts.ini");
  Write("site/group_vars/gpu/ports.yml", "gpuform_port: 1");
  EXPECT_THAT(ReadingsIn(5), ElementsAre("a:1"));
  Write("site/host_vars/a.yml", "gpuform_port: 2");
  EXPECT_THAT(ReadingsIn(5), ElementsAre("a:2"));

  Must(MakeLinkInside(scratch_.Path(), "site/loop", "."));
  Watch("site");
  Write("site/.hosts.ini.swp", "an editor's");
  EXPECT_THAT(ReadingsIn(5), IsEmpty());
  Write("site/more.ini", "[cpu]\nb\n");
  EXPECT_THAT(ReadingsIn(5), ElementsAre("a:2 b:7447"));
}

TEST_F(InventoryFiles, ALinkAboveTheFileMayBeSwapped) {
  Write("one/hosts.ini", "[gpu]\na\n");
  Write("two/hosts.ini", "[gpu]\nb\n");
  Must(MakeLinkInside(scratch_.Path(), "data", "one"));
  Watch("data/hosts.ini");
  Must(RemoveTree(scratch_.Path("data")));
  EXPECT_THAT(ReadingsIn(5), ElementsAre("error"));
  watch_->RetryLater(now_);
  EXPECT_THAT(ReadingsIn(100), ElementsAre("error"));
  Must(MakeLinkInside(scratch_.Path(), "data", "two"));
  EXPECT_THAT(ReadingsIn(5), ElementsAre("b:7447"));
}

v1::NodeState Troubled() {
  v1::NodeState state;
  state.mutable_report()->set_state(v1::Report::VERIFIED);
  state.set_repair_trouble("it was undone");
  return state;
}

TEST(ChangedInventory, OnlyHostsThatAreReachedInAnotherWayLoseTheirStreams) {
  FleetState fleet({{.name = "same"}, {.name = "moved"}, {.name = "gone"}, {.name = "jump"}}, {});
  for (size_t id = 0; id < 4; ++id) fleet.OnState(id, Troubled(), 1);
  const auto change =
      fleet.SetHosts({{.name = "new"},
                      {.name = "moved", .port = 1},
                      {.name = "same", .labels = {{"rack", "b2"}}},
                      {.name = "jump", .variables = {{"ansible_ssh_common_args", "-J gate"}}}},
                     {});
  EXPECT_EQ(change.summary,
            "added new; new groups or labels for same; reconnecting to moved, jump; removed gone");
  EXPECT_THAT(change.connections.removed, ElementsAre(1, 3, 2));
  EXPECT_THAT(change.connections.added, ::testing::SizeIs(3));

  // What the old streams still say is ignored.
  for (size_t id = 1; id < 4; ++id) fleet.OnState(id, Status(Unavailable("cancelled")), 2);
  Strings shown;
  fleet.ForEach([&](const Host& host, const HostAssessment& one) {
    shown.push_back(Format("{} {}", host.name, v1::Report::State_Name(one.overview.state)));
  });
  EXPECT_THAT(shown, ElementsAre("new STATE_UNSPECIFIED", "moved STATE_UNSPECIFIED",
                                 "same VERIFIED", "jump STATE_UNSPECIFIED"));
  EXPECT_THAT(fleet.TakeChanges(false).events, IsEmpty());
  EXPECT_TRUE(fleet.StateOf("moved").has_value());
  EXPECT_FALSE(fleet.StateOf("gone").has_value());
}

TEST(ChangedInventory, AHostThatIsSoonBackRaisesNoAlertAnew) {
  constexpr int64_t kHour = 3600000;
  FleetState fleet({{.name = "a"}}, {});
  Alerts alerts({.grace = kHour});
  const auto leave_and_return = [&](int64_t left, int64_t back) {
    fleet.SetHosts({}, {});
    alerts.Update(fleet, {}, left);
    alerts.Update(fleet, {}, back);
    EXPECT_TRUE(alerts.Restore(alerts.Serialize()));
    fleet.OnState(fleet.SetHosts({{.name = "a"}}, {}).connections.added[0].first, Troubled(), back);
    alerts.Update(fleet, {}, back);
    return alerts.unsent().size();
  };
  fleet.OnState(0, Troubled(), 1);
  alerts.Update(fleet, {}, 1);
  EXPECT_EQ(leave_and_return(2, 60000), 1U);
  EXPECT_EQ(leave_and_return(kHour, 3 * kHour), 2U);
}

}  // namespace
}  // namespace gpuform::controller::serve_inventory_test
