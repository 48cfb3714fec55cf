// A playbook's `driver`, and its pins in the lock.
#include "controller/playbook/playbook.h"
#include "controller/sources/driver_pins.h"
#include "controller/sources/lock_file.h"
#include "gpuform/internal/rollout.pb.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

StatusOr<StackSpec> StackWithDriver(const std::string& section) {
  const Scratch scratch;
  ASSIGN_OR_RETURN(const Playbook playbook,
                   Playbook::Load(scratch.Write("p.yaml", "stack:\n  driver: " + section)));
  ASSIGN_OR_RETURN(const auto stacks, playbook.Stacks({{.name = "h"}}));
  return stacks[0];
}

v1::Driver DriverOf(const std::string& section) {
  return Must(StackWithDriver(section)).stack.driver();
}

TEST(DriverSection, ABranchAwaitsItsPinAndTheDefaultsAreUnset) {
  for (const char* section : {"580", "580.0", "{version: '580'}",
                              "{version: 580, source: packages, modules: open, persistence: yes, "
                              "reboot: auto, parameters: {}}"}) {
    EXPECT_EQ(DriverOf(section).ShortDebugString(), "wanted: \"580\"") << section;
  }
  EXPECT_FALSE(Must(StackWithDriver("")).stack.has_driver());
}

TEST(DriverSection, AFullVersionIsSpeltAsNvidiaDoes) {
  EXPECT_EQ(DriverOf("{version: 580.95.05}").version(), "580.95.05");
  EXPECT_EQ(DriverOf("580.95.5").version(), "580.95.05");
  EXPECT_EQ(DriverOf("{version: 580.10}").version(), "580.10") << "not the number 580.1";
  EXPECT_EQ(DriverOf("570.144").wanted(), "570.144");
}

TEST(DriverSection, ParametersAreSortedAndWrittenAsTheKernelReadsThem) {
  const v1::Driver driver = DriverOf(R"(
    version: 580
    modules: proprietary
    persistence: false
    reboot: never
    parameters:
      nvidia-uvm: {uvm_disable_hmm: true}
      nvidia: {NVreg_RegistryDwords: '"ForceP2P=0x11;RMForceP2PType=1"', NVreg_EnableMSI: off})");
  Strings lines;
  for (const auto& one : driver.parameters())
    lines.push_back(Format("{} {}={}", one.module(), one.name(), one.value()));
  EXPECT_THAT(lines, ElementsAre("nvidia NVreg_EnableMSI=0",
                                 "nvidia NVreg_RegistryDwords=ForceP2P=0x11;RMForceP2PType=1",
                                 "nvidia_uvm uvm_disable_hmm=1"));
  EXPECT_TRUE(driver.proprietary() && driver.no_persistence() && driver.never_reboot());
}

TEST(DriverSection, BadInputIsNamedWithItsPlace) {
  const auto with_parameter = [](const std::string& pair) {
    return Format("{{version: 580, parameters: {{nvidia: {{{}}}}}}}", pair);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{source: packages}", "'version' is needed"},
      {"latest", "Write a branch, such as 580"},
      {"580.95.05-1", "not a driver's version"},
      {"13.0", "CUDA 13.0 came with 580"},
      {"580.1", "put the version in quotes"},
      {"{version: 580, reboot: always}", "auto"},
      {"{version: 580, mirror: /srv}", "goes with `source: compat`"},
      {"{version: 590, source: compat, persistence: true}", "`persistence` has no meaning"},
      {"{version: 590, source: compat, parameters: {nvidia: {a: 1}}}", "`parameters` has no"},
      {"{version: 580, parameters: {nvidia_uvn: {a: 1}}}", "Did you mean 'nvidia_uvm'?"},
      {"{version: 580, parameters: {nvidia_uvm: {a: 1}, nvidia-uvm: {a: 2}}}", "given twice"},
      {with_parameter(R"(a: "1\nblacklist nvidia")"), "a parameter's value has only"},
      {with_parameter("a: 1 b=2"), "a parameter's value has only"},
      {with_parameter(R"(a: '1\')"), "a parameter's value has only"},
      {with_parameter("a: ''"), "is not empty"},
      {with_parameter("a: "), "expected a value"},
      {with_parameter("a: " + std::string(1024, 'x')), "at most 1023 bytes"},
      {with_parameter("a=1 b: 2"), "a parameter's name has only"}};
  for (const auto& [section, words] : cases) {
    EXPECT_THAT(Said(StackWithDriver(section)), AllOf(HasSubstr("p.yaml:2:"), HasSubstr(words)))
        << section;
  }
}

TEST(DriverSection, TheRolloutHasTheRebootTimeout) {
  const Scratch scratch;
  const auto playbook = Playbook::Load(scratch.Write("p.yaml", "rollout: {reboot_timeout: 45m}"));
  EXPECT_EQ(playbook->policy().reboot_timeout_seconds(), 2700U);
}

class DriverPinsTest : public ::testing::Test {
 protected:
  std::string PinFor(const std::string& host) const {
    const lock::Driver* pin = FindDriverPin(lock_, request_, host);
    return pin == nullptr ? "none" : pin->version();
  }

  const std::vector<StackSpec> stacks_ = {Must(StackWithDriver("580"))};
  const lock::DriverRequest request_ = DriverRequestOf(stacks_[0].stack.driver());
  lock::File lock_;
};

TEST_F(DriverPinsTest, AVersionThatAllOfferWinsOverOneThatMostPrefer) {
  PinOfferedDrivers(request_,
                    {{"a", {"580.105.08", "580.95.05"}},
                     {"b", {"580.105.08", "580.95.05"}},
                     {"c", {"580.95.05", "580.82.07"}}},
                    lock_);
  EXPECT_EQ(lock_.drivers_size(), 1);
  EXPECT_EQ(PinFor("a"), "580.95.05");
}

TEST_F(DriverPinsTest, HostsKeepTheVersionThatTheyRankFirstUntilAnUpgrade) {
  const std::vector<DriverOffer> offers = {{"a", {"580.95.05", "580.105.08"}}};
  PinOfferedDrivers(request_, offers, lock_);
  EXPECT_EQ(PinFor("a"), "580.95.05");
  EXPECT_EQ(UnpinnedBranch(lock_, stacks_), "");

  lock_.Clear();
  AskForNewestDrivers(stacks_, lock_);
  EXPECT_EQ(UnpinnedBranch(lock_, stacks_), "580");
  PinOfferedDrivers(request_, offers, lock_);
  EXPECT_EQ(lock_.drivers_size(), 1);
  EXPECT_EQ(PinFor("a"), "580.105.08");
}

TEST_F(DriverPinsTest, AHostThatSharesNoVersionGetsAPinOfItsOwn) {
  PinOfferedDrivers(request_, {{"odd", {"580.126.09"}}, {"a", {"580.95.05"}}, {"b", {"580.95.05"}}},
                    lock_);
  EXPECT_EQ(PinFor("odd"), "580.126.09");
  EXPECT_EQ(PinFor("a"), "580.95.05");
  EXPECT_EQ(PinFor("added-later"), "580.95.05");
}

TEST_F(DriverPinsTest, WhatIsNoFullVersionOfTheBranchIsNotPinned) {
  PinOfferedDrivers(request_, {{"a", {"590.48.01", "580", "580.95.05-1", "../x"}}}, lock_);
  EXPECT_EQ(PinFor("a"), "none");
}

TEST_F(DriverPinsTest, APinLastsWhileThePlaybookAsksForIt) {
  PinOfferedDrivers(request_, {{"a", {"580.95.05"}}}, lock_);
  const auto kept_for = [&](const std::string& section, bool keep_unused) {
    lock::File next;
    KeepDriverPins(lock_, {Must(StackWithDriver(section))}, keep_unused, next);
    return next.drivers_size();
  };
  EXPECT_EQ(kept_for("{version: 580, persistence: false}", false), 1);
  EXPECT_EQ(kept_for("{version: 580, modules: proprietary}", false), 0);
  EXPECT_EQ(kept_for("590", false), 0);
  EXPECT_EQ(kept_for("590", true), 1);
}

TEST_F(DriverPinsTest, ALockIsReadWithOrWithoutPinsButNotWithOneOfAnotherBranch) {
  const Scratch scratch;
  const std::string path = scratch.Write("p.lock", R"({"lock_version": 1})");
  lock_ = Must(ReadLock(path));
  AskForNewestDrivers(stacks_, lock_);
  Must(WriteLock(path, lock_));
  EXPECT_EQ(Must(ReadLock(path)).drivers_size(), 1);
  lock_.mutable_drivers(0)->set_version("590.48.01");
  Must(WriteLock(path, lock_));
  EXPECT_THAT(Said(ReadLock(path)), HasSubstr("'590.48.01' is not a full version of driver 580"));
}

}  // namespace
}  // namespace gpuform::controller
