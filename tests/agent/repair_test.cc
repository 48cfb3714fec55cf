// What a repair proposes, on a fake node whose doctor answers from a table.
#include "agent/repairing/repair_proposal.h"
#include "common/findings.h"
#include "tests/support.h"

namespace gpuform::agent::repair_test {
namespace {

using enum FindingId;
using Findings = std::vector<v1::Finding>;

constexpr char kServer[] = "server.service";
constexpr char kCuda[] = "/usr/local/cuda-13.0";
constexpr char kNvrtc[] = "libnvrtc.so.13";
constexpr char kFixed[] = "mends this";

v1::Finding ErrorInServer(FindingId id, const std::string& subject) {
  v1::Finding finding =
      MakeFinding(v1::Finding::ERROR, id, subject, subject + " is broken", "", "Fix it by hand.");
  finding.add_affects(kServer);
  return finding;
}

v1::Finding WithRemedy(v1::Finding finding, v1::Remedy::Kind kind, const Strings& names = {}) {
  finding.mutable_remedy()->set_kind(kind);
  finding.mutable_remedy()->set_toolkit(kCuda);
  finding.mutable_remedy()->mutable_names()->Assign(names.begin(), names.end());
  return finding;
}

v1::Finding Unreachable(const std::string& soname) {
  return WithRemedy(ErrorInServer(kLoaderUnreachable, soname), v1::Remedy::REGISTER, {soname});
}

v1::Finding MissingHeader() {
  v1::Finding finding =
      WithRemedy(ErrorInServer(kHeaderMissing, kCuda), v1::Remedy::LEND, {"curand.h"});
  finding.mutable_remedy()->set_donor("/usr/local/cuda-12.8");
  return finding;
}

v1::Finding StaleCache() {
  return WithRemedy(ErrorInServer(kCacheStale, "/cache"), v1::Remedy::CLEAR);
}

v1::Finding ServerIsDown() { return ErrorInServer(kServiceDown, kServer); }
v1::Finding WrongWheel() { return ErrorInServer(kAbiSymbol, "sgl-kernel"); }

// Its doctor finds `faults`, less those that a stack's libraries or bridges fix.
class FakeNode : public RepairNode {
 public:
  StatusOr<v1::Report> DiagnoseLiveStack() const override {
    v1::Report report;
    *report.mutable_findings() = FaultsWith(live);
    return report;
  }

  StatusOr<StackPreview> Preview(const v1::Stack& stack) const override {
    if (Contains(stack.libraries(), refused_library)) return Refused("the policy forbids it");
    const bool has_entries =
        stack.toolkits_size() + stack.services_size() > live.toolkits_size() + live.services_size();
    const bool changes =
        has_drifted || has_entries || stack.libraries_size() > live.libraries_size();
    const auto rehearse = [this, stack]() -> StatusOr<FindingList> {
      if (!can_rehearse) return Failed("no mount namespace");
      return FaultsWith(stack);
    };
    return StackPreview{changes, changes, changes, rehearse};
  }

  StatusOr<UsableToolkit> ReadToolkit(const std::string& folder) const override {
    if (folder == unsafe_toolkit) return Refused("others can write {}", folder);
    UsableToolkit toolkit = {.root = folder};
    toolkit.spec.set_version(folder.substr(folder.rfind('-') + 1));
    return toolkit;
  }

  std::string RootOfToolkit(const v1::Toolkit& toolkit) const override {
    return "/usr/local/cuda-" + toolkit.version();
  }

  UnitState StateOfUnit(const std::string& /*unit*/) const override { return server; }

  v1::Stack live;
  Findings faults;
  // These show only once the stack has some library.
  Findings hidden_faults;
  UnitState server = {.active = "failed"};
  bool can_rehearse = true;
  bool has_drifted = false;
  std::string refused_library;
  std::string unsafe_toolkit;

 private:
  FindingList FaultsWith(const v1::Stack& stack) const {
    Findings all = faults;
    if (!stack.libraries().empty())
      all.insert(all.end(), hidden_faults.begin(), hidden_faults.end());
    std::erase_if(all, [&](const v1::Finding& fault) {
      return Contains(stack.libraries(), fault.subject()) ||
             (fault.id() == kHeaderMissing && !stack.headers().empty());
    });
    return {all.begin(), all.end()};
  }
};

class RepairTest : public testing::Test {
 protected:
  void Propose(bool restart_anyway = false) {
    Records records;
    records.node.set_generation(1);
    records.generations.emplace_back().set_number(1);
    *records.generations[0].mutable_stack() = node_.live;
    v1::PrescribeRequest request;
    request.set_restart(restart_anyway);
    report_ = Must(ProposeRepair(node_, Layout(), records, status_, request));
  }

  // The text of the detail `label` of the finding about `subject`. Empty if there is none.
  std::string Says(const std::string& subject, const std::string& label = "repair") const {
    for (const v1::Finding& finding : report_.findings()) {
      for (const v1::Finding::Detail& detail : finding.details()) {
        if (finding.subject() == subject && detail.label() == label) return detail.text();
      }
    }
    return "";
  }

  v1::Service& FollowPlaybookWithServer() {
    node_.live.set_name("serving");
    v1::Service& service = *node_.live.add_services();
    service.set_unit(kServer);
    return service;
  }

  void ToolkitHasDrifted() {
    node_.has_drifted = true;
    status_.set_state(v1::Report::DRIFTED);
    *status_.add_findings() =
        MakeFinding(v1::Finding::ERROR, kDriftToolkit, "cuda-13.0", "", "", "");
  }

  FakeNode node_;
  v1::Report status_;
  v1::Report report_;
};

TEST_F(RepairTest, AHealthyNodeGetsNoStack) {
  Propose();
  EXPECT_FALSE(report_.has_stack());
  EXPECT_THAT(report_.restart(), IsEmpty());
}

TEST_F(RepairTest, ARemedyBecomesPartOfTheStackAndTheServiceThatItFixesIsRestarted) {
  node_.faults = {Unreachable(kNvrtc), ServerIsDown()};
  Propose();
  EXPECT_TRUE(report_.stack().from_repair());
  EXPECT_THAT(report_.stack().libraries(), ElementsAre(kNvrtc));
  EXPECT_THAT(report_.restart(), ElementsAre(kServer));
  EXPECT_EQ(Says(kNvrtc), kFixed);
  EXPECT_EQ(Says(kServer), kFixed);
  EXPECT_EQ(report_.findings(0).fix(), "");
}

TEST_F(RepairTest, AFaultThatARemedyUncoversIsFixedInTheSameRepair) {
  node_.faults = {Unreachable(kNvrtc)};
  node_.hidden_faults = {MissingHeader()};
  Propose();
  ASSERT_EQ(report_.stack().headers_size(), 1);
  EXPECT_EQ(report_.stack().headers(0).toolkit(), "13.0");
  EXPECT_EQ(report_.stack().headers(0).from(), "12.8");
  EXPECT_THAT(report_.stack().headers(0).need(), ElementsAre("curand.h"));
}

TEST_F(RepairTest, AnUncoveredFaultWithoutARemedyIsAnnouncedAndKeepsItsServiceDown) {
  node_.faults = {Unreachable(kNvrtc), ServerIsDown()};
  node_.hidden_faults = {WrongWheel()};
  Propose(/*restart_anyway=*/true);
  EXPECT_EQ(Says(kNvrtc), kFixed);
  EXPECT_THAT(Says("sgl-kernel"), HasSubstr(std::string(InfoOf(kAbiSymbol).why_left)));
  EXPECT_THAT(Says("sgl-kernel", "when"), HasSubstr("once the other faults are fixed"));
  EXPECT_THAT(report_.restart(), IsEmpty());
  EXPECT_THAT(Says(kServer), HasSubstr("would not start"));
}

TEST_F(RepairTest, WhereNothingCanBeRehearsedARemedyIsTakenToWork) {
  node_.can_rehearse = false;
  node_.faults = {Unreachable(kNvrtc), ServerIsDown()};
  Propose();
  EXPECT_EQ(Says(kNvrtc), kFixed);
  EXPECT_THAT(report_.restart(), ElementsAre(kServer));
}

TEST_F(RepairTest, ARemedyThatDoesNotHelpInTheRehearsalIsNotCalledAFix) {
  node_.faults = {WithRemedy(ErrorInServer(kLoaderUnreachable, "cuDNN"), v1::Remedy::REGISTER,
                             {"libcudnn.so.9"})};
  Propose();
  EXPECT_THAT(Says("cuDNN"), HasSubstr("only a part of it"));
}

TEST_F(RepairTest, ARemedyThatTheNodeRefusesIsLeftWithTheReasonAndSpoilsNoOther) {
  node_.refused_library = "libcublas.so.13";
  node_.faults = {Unreachable("libcublas.so.13"), Unreachable(kNvrtc)};
  Propose();
  EXPECT_THAT(report_.stack().libraries(), ElementsAre(kNvrtc));
  EXPECT_EQ(Says("libcublas.so.13"), "leaves this to you: the policy forbids it");
}

TEST_F(RepairTest, NothingIsTakenFromAToolkitThatIsNotSafe) {
  node_.unsafe_toolkit = "/usr/local/cuda-12.8";
  node_.faults = {MissingHeader()};
  Propose();
  EXPECT_FALSE(report_.has_stack());
  EXPECT_THAT(Says(kCuda), HasSubstr("others can write /usr/local/cuda-12.8"));
}

TEST_F(RepairTest, AWaivedFaultIsLeftAlone) {
  node_.faults = {Unreachable(kNvrtc)};
  node_.faults[0].set_waived("it is being retired");
  Propose();
  EXPECT_FALSE(report_.has_stack());
  EXPECT_EQ(Says(kNvrtc), "");
}

TEST_F(RepairTest, ABrokenCompilerHoldsBackOnlyTheRemediesThatAreVerifiedByCompiling) {
  node_.faults = {MissingHeader(), Unreachable(kNvrtc), ErrorInServer(kToolkitHost, kCuda)};
  Propose();
  EXPECT_THAT(report_.stack().headers(), IsEmpty());
  EXPECT_THAT(report_.stack().libraries(), ElementsAre(kNvrtc));
  EXPECT_THAT(Says(kCuda), HasSubstr("needs a working compiler"));
}

TEST_F(RepairTest, ARunningServiceIsRestartedToClearItsCache) {
  node_.server.active = "active";
  node_.faults = {StaleCache()};
  Propose();
  ASSERT_EQ(report_.stack().services_size(), 1);
  EXPECT_EQ(report_.stack().services(0).cache_epoch(), 1U);
  EXPECT_FALSE(report_.stack().services(0).never_restart());
  EXPECT_EQ(Says("/cache"), kFixed);
}

TEST_F(RepairTest, ARunningServiceThatCouldNotStartAgainKeepsRunningAndKeepsItsCache) {
  node_.server.active = "active";
  const v1::Finding mismatch =
      MakeFinding(v1::Finding::ERROR, kDriverMismatch, "the driver", "", "", "");
  for (const v1::Finding& obstacle : {WrongWheel(), mismatch}) {
    node_.faults = {StaleCache(), obstacle};
    Propose();
    EXPECT_FALSE(report_.has_stack()) << obstacle.id();
    EXPECT_THAT(Says("/cache"), HasSubstr("would not survive")) << obstacle.id();
  }
}

TEST_F(RepairTest, AServiceThatSomeoneStoppedGetsItsRemedyButIsNotStarted) {
  node_.server.active = "inactive";
  node_.faults = {StaleCache()};
  Propose();
  ASSERT_EQ(report_.stack().services_size(), 1);
  EXPECT_TRUE(report_.stack().services(0).never_restart());
}

TEST_F(RepairTest, NoServiceIsRestartedForAWarning) {
  node_.faults = {StaleCache()};
  node_.faults[0].set_severity(v1::Finding::WARNING);
  Propose();
  EXPECT_FALSE(report_.has_stack());
  EXPECT_THAT(Says("/cache"), HasSubstr("only a warning"));
}

TEST_F(RepairTest, AServiceThatIsDownForNoKnownReasonIsRestartedOnlyOnRequest) {
  node_.faults = {ServerIsDown()};
  Propose();
  EXPECT_THAT(report_.restart(), IsEmpty());
  EXPECT_THAT(Says(kServer), HasSubstr("Add --restart"));
  Propose(/*restart_anyway=*/true);
  EXPECT_THAT(report_.restart(), ElementsAre(kServer));
}

TEST_F(RepairTest, AJobIsNeverRunAgain) {
  node_.server.oneshot = true;
  node_.faults = {Unreachable(kNvrtc), ServerIsDown()};
  Propose(/*restart_anyway=*/true);
  EXPECT_THAT(report_.restart(), IsEmpty());
  EXPECT_THAT(Says(kServer), HasSubstr("oneshot"));
}

TEST_F(RepairTest, ALaterRepairKeepsTheRemediesOfAnEarlierOneUnlessTheyNoLongerApply) {
  node_.live.set_name("repair");
  node_.live.set_from_repair(true);
  node_.live.add_libraries("libcublas.so.13");
  node_.faults = {Unreachable(kNvrtc)};
  Propose();
  EXPECT_THAT(report_.stack().libraries(), ElementsAre("libcublas.so.13", kNvrtc));
  node_.refused_library = "libcublas.so.13";
  Propose();
  EXPECT_THAT(report_.stack().libraries(), ElementsAre(kNvrtc));
}

TEST_F(RepairTest, ANodeWithAPlaybookGetsNoRemedyOfTheDoctors) {
  FollowPlaybookWithServer();
  node_.faults = {Unreachable(kNvrtc)};
  Propose();
  EXPECT_FALSE(report_.has_stack());
  EXPECT_THAT(Says(kNvrtc), HasSubstr("the playbook 'serving' decides"));
}

TEST_F(RepairTest, ADriftedNodeGetsItsPlaybooksStackAgainAndItsServiceRestarted) {
  FollowPlaybookWithServer();
  ToolkitHasDrifted();
  node_.faults = {Unreachable(kNvrtc), ServerIsDown()};
  Propose();
  EXPECT_EQ(report_.state(), v1::Report::DRIFTED);
  EXPECT_EQ(report_.stack().SerializeAsString(), node_.live.SerializeAsString());
  EXPECT_EQ(Says("cuda-13.0"), kFixed);
  EXPECT_THAT(Says(kNvrtc), HasSubstr("by restoring the stack"));
  EXPECT_THAT(report_.restart(), ElementsAre(kServer));
}

TEST_F(RepairTest, APlaybooksRestartNeverGivesWayOnlyToTheFlag) {
  FollowPlaybookWithServer().set_never_restart(true);
  ToolkitHasDrifted();
  node_.faults = {ServerIsDown()};
  Propose();
  EXPECT_THAT(report_.restart(), IsEmpty());
  EXPECT_THAT(Says(kServer), HasSubstr("`restart: never`"));
  Propose(/*restart_anyway=*/true);
  EXPECT_THAT(report_.restart(), ElementsAre(kServer));
}

TEST_F(RepairTest, RestoringAStackFixesNeitherTheDriverNorWhatOthersMade) {
  FollowPlaybookWithServer();
  ToolkitHasDrifted();
  *status_.add_findings() =
      MakeFinding(v1::Finding::ERROR, kDriftToolkit, "cuda-12.8/files", "", "", "");
  node_.faults = {ErrorInServer(kLoaderMissing, "libcuda.so.1"), ServerIsDown()};
  Propose();
  EXPECT_THAT(Says("cuda-12.8/files"), HasSubstr("has no copy of it"));
  EXPECT_THAT(Says("libcuda.so.1"), HasSubstr("leaves this to you"));
  EXPECT_THAT(report_.restart(), IsEmpty());
}

TEST_F(RepairTest, APlaybooksStackThatTheNodeRefusesIsAFailure) {
  FollowPlaybookWithServer();
  ToolkitHasDrifted();
  node_.live.add_libraries(kNvrtc);
  node_.refused_library = kNvrtc;
  Propose();
  EXPECT_EQ(report_.state(), v1::Report::FAILED);
  EXPECT_FALSE(report_.has_stack());
  EXPECT_THAT(Says("cuda-13.0"), HasSubstr("leaves this to you"));
}

}  // namespace
}  // namespace gpuform::agent::repair_test
