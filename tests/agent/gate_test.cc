// Which of the doctor's errors stop a change, on tables of findings from before and after it.
#include "agent/verifying/gate.h"

#include "agent/diagnose/failed_checks.h"
#include "tests/support.h"

namespace gpuform::agent::gate_test {
namespace {

using enum FindingId;
using Findings = std::vector<v1::Finding>;
using ::testing::UnorderedElementsAre;

constexpr char kServer[] = "server.service";
constexpr char kOther[] = "other.service";

v1::Finding ErrorOf(FindingId id, const std::string& subject, const Strings& affects = {}) {
  v1::Finding finding = MakeFinding(v1::Finding::ERROR, id, subject, "a summary", "", "");
  finding.mutable_affects()->Assign(affects.begin(), affects.end());
  return finding;
}

v1::Finding WithSeverity(v1::Finding::Severity severity, v1::Finding finding) {
  finding.set_severity(severity);
  return finding;
}

v1::Report ReportOf(const Findings& findings) {
  v1::Report report;
  report.mutable_findings()->Assign(findings.begin(), findings.end());
  return report;
}

Strings SubjectsOf(const Findings& findings) {
  Strings subjects;
  for (const v1::Finding& finding : findings) subjects.push_back(finding.subject());
  return subjects;
}

class GateTest : public testing::Test {
 protected:
  ErrorOrigin Origin(const v1::Finding& after) const {
    return OriginOf(after, ReportOf(before_), change_);
  }
  bool Stops(v1::Finding after) const {
    after.set_preexisting(IsToleratedAsPreexisting(after, ReportOf(before_), change_));
    return Blocks(after);
  }

  const v1::Finding missing_ = ErrorOf(kLoaderMissing, "libnvrtc.so.13", {kServer});
  Findings before_;
  ChangeFacts change_;
};

TEST_F(GateTest, AnErrorThatTheChangeBringsStopsIt) {
  before_ = {ErrorOf(kLoaderMissing, "libcublas.so.13", {kServer}),
             ErrorOf(kLoaderShadowed, "libnvrtc.so.13", {kServer})};
  EXPECT_EQ(Origin(missing_), ErrorOrigin::kNew);
  EXPECT_TRUE(Stops(missing_));
}

TEST_F(GateTest, AnErrorThatWasThereBeforeIsOnlyReportedHoweverItIsWorded) {
  before_ = {missing_};
  before_[0].set_summary("other words");
  EXPECT_EQ(Origin(missing_), ErrorOrigin::kOld);
  EXPECT_FALSE(Stops(missing_));
}

TEST_F(GateTest, AWarningThatBecomesAnErrorIsNew) {
  before_ = {WithSeverity(v1::Finding::WARNING, missing_)};
  EXPECT_EQ(Origin(missing_), ErrorOrigin::kNew);
}

TEST_F(GateTest, AnOldErrorIsNewOnceItReachesAnotherService) {
  const v1::Finding in_both = ErrorOf(kLoaderMissing, "libnvrtc.so.13", {kServer, kOther});
  before_ = {missing_};
  EXPECT_EQ(Origin(in_both), ErrorOrigin::kNew);
  before_ = {in_both};
  EXPECT_EQ(Origin(missing_), ErrorOrigin::kOld);
}

TEST_F(GateTest, AFaultThatComesAndGoesByItselfIsNotBlamedOnTheChange) {
  for (const FindingId id : {kGpuHealth, kPackagesState, kCacheLock, kServiceDown}) {
    EXPECT_EQ(Origin(ErrorOf(id, "something", {kOther})), ErrorOrigin::kTransient) << Name(id);
    EXPECT_FALSE(Stops(ErrorOf(id, "something", {kOther}))) << Name(id);
  }
}

TEST_F(GateTest, AChangeThatOnlyRecordsTheStackBringsNoError) {
  change_.changes_nothing = true;
  EXPECT_EQ(Origin(missing_), ErrorOrigin::kOld);
}

TEST_F(GateTest, AWaivedErrorIsStillNewButStopsNothing) {
  Waivers waivers;
  waivers.Add()->set_id("loader.*");
  v1::Finding waived = missing_;
  ApplyWaivers(waivers, waived);
  EXPECT_FALSE(IsToleratedAsPreexisting(waived, {}, change_));
  EXPECT_FALSE(Stops(waived));
}

TEST_F(GateTest, APathThroughALinkThatTheChangeMovesIsStillTheSameFault) {
  change_.moved_links = {{"/opt/env", "/trees/a", "/trees/b", /*is_environment=*/true}};
  const v1::Finding after = ErrorOf(kGpuCode, "/trees/b/lib/ops.so", {kOther});
  for (const char* old_path : {"/trees/a/lib/ops.so", "/opt/env/lib/ops.so"}) {
    before_ = {ErrorOf(kGpuCode, old_path, {kOther})};
    EXPECT_EQ(Origin(after), ErrorOrigin::kOld) << old_path;
  }
  for (const char* old_path : {"/trees/a/lib/other.so", "/trees/a2/lib/ops.so", "/lib/ops.so"}) {
    before_ = {ErrorOf(kGpuCode, old_path, {kOther})};
    EXPECT_EQ(Origin(after), ErrorOrigin::kNew) << old_path;
  }
}

TEST_F(GateTest, ALibraryWhoseSonameChangesHandsKeepsItsFault) {
  before_ = {ErrorOf(kGpuCode, "/cuda-12.4/libcublas.so.12")};
  const v1::Finding after = ErrorOf(kGpuCode, "/cuda-12.6/libcublas.so.12");
  EXPECT_EQ(Origin(after), ErrorOrigin::kNew);
  change_.moved_links = {{.old_target = before_[0].subject(), .new_target = after.subject()}};
  EXPECT_EQ(Origin(after), ErrorOrigin::kOld);
}

TEST_F(GateTest, ANewDefaultToolkitIsNotExcusedByTheFaultsOfTheOldOne) {
  change_.moved_links = {{"/cuda", "/cuda-12.8", "/cuda-13.0"}};
  before_ = {ErrorOf(kHeaderMissing, "/cuda-12.8", {kOther})};
  EXPECT_EQ(Origin(ErrorOf(kHeaderMissing, "/cuda-13.0", {kOther})), ErrorOrigin::kNew);
}

TEST_F(GateTest, EvenAnOldErrorStopsAChangeThatGuaranteesTheService) {
  before_ = {missing_};
  change_.guaranteed = {kOther};
  EXPECT_FALSE(Stops(missing_));
  change_.guaranteed = {kServer};
  EXPECT_TRUE(Stops(missing_));
}

TEST_F(GateTest, AnOldErrorStopsARestorationOnlyIfThatWouldStopTheBrokenService) {
  before_ = {missing_};
  change_.guaranteed = {kServer};
  change_.restores_playbook = true;
  EXPECT_FALSE(Stops(missing_));
  change_.interrupted_units = {kServer};
  EXPECT_TRUE(Stops(missing_));
}

TEST_F(GateTest, NoRunningServiceIsStoppedWhileTheDriverIsMismatched) {
  before_ = {ErrorOf(kDriverMismatch, "the driver")};
  EXPECT_FALSE(Stops(before_[0]));
  change_.interrupted_units = {kServer};
  EXPECT_TRUE(Stops(before_[0]));
}

TEST_F(GateTest, NoRunningServiceIsStoppedWhileAGpuNeedsAReboot) {
  const v1::Finding sick = ErrorOf(kGpuHealth, "a");
  const v1::Finding fallen = ErrorOf(kGpuXid, "a");
  v1::Report before = ReportOf({sick, fallen});
  v1::GpuHealth& gpu = *before.add_gpus();
  gpu.set_bus_id("a");
  EXPECT_TRUE(IsToleratedAsPreexisting(fallen, before, change_));
  change_.interrupted_units = {kServer};
  EXPECT_FALSE(IsToleratedAsPreexisting(fallen, before, change_));

  gpu.set_recovery(v1::GpuHealth::RESET);
  EXPECT_TRUE(IsToleratedAsPreexisting(sick, before, change_));
  gpu.set_recovery(v1::GpuHealth::REBOOT);
  EXPECT_FALSE(IsToleratedAsPreexisting(sick, before, change_));
}

TEST_F(GateTest, ARemedyMayUncoverTheNextFaultOfAServiceThatWasBrokenAlready) {
  before_ = {missing_};
  before_[0].mutable_remedy()->set_kind(v1::Remedy::REGISTER);
  const v1::Finding next = ErrorOf(kHeaderMissing, "/cuda-13.0", {kServer});
  EXPECT_EQ(Origin(next), ErrorOrigin::kNew);

  change_.applies_remedies = true;
  EXPECT_EQ(Origin(next), ErrorOrigin::kUncovered);
  EXPECT_FALSE(Stops(next));
  EXPECT_TRUE(Stops(ErrorOf(kHeaderMissing, "/cuda-13.0", {kServer, kOther})));
  EXPECT_TRUE(Stops(ErrorOf(kHeaderMissing, "/cuda-13.0")));
}

TEST_F(GateTest, WarningsAndManagedServicesThatAreDownAreNotJudged) {
  change_.managed_units = {kServer};
  const v1::Report after = ReportOf({WithSeverity(v1::Finding::WARNING, ErrorOf(kLoaderMixed, "a")),
                                     ErrorOf(kServiceDown, kServer, {kServer}),
                                     ErrorOf(kServiceDown, kOther, {kOther}), missing_});
  EXPECT_THAT(SubjectsOf(ErrorsToJudge(after, change_)), ElementsAre(kOther, "libnvrtc.so.13"));
}

TEST_F(GateTest, AFailedServiceIsExplainedByWhatHasNotBeenReportedYet) {
  const v1::Report diagnosis =
      ReportOf({missing_, ErrorOf(kServiceDown, kServer),
                WithSeverity(v1::Finding::INFO, ErrorOf(kDriverOld, "a")),
                WithSeverity(v1::Finding::WARNING, ErrorOf(kCacheStale, "b")),
                ErrorOf(kLoaderMissing, "libcublas.so.13")});
  EXPECT_THAT(SubjectsOf(FurtherCauses(diagnosis, {missing_})),
              ElementsAre("b", "libcublas.so.13"));
}

TEST_F(GateTest, AChangeGuaranteesWhatItManagesAndWhatItRestarts) {
  Intent intent;
  for (const std::string unit : {"managed.service", "found.service", "restarted.service"}) {
    v1::Service& service = *intent.stack.add_services();
    service.set_unit(unit);
    service.set_as_found(unit != "managed.service");
  }
  for (const std::string path : {"/built", "/found"}) {
    v1::Python& python = *intent.stack.add_python();
    python.set_path(path);
    python.set_as_found(path == "/found");
  }
  const Scratch root;
  NodePlan plan(
      std::make_shared<NodeSnapshot>(Layout::Below(root.Path()), probe::Gpus(), Records()), intent,
      {});
  for (const std::string unit : {"restarted.service", "dependent.service", "server.socket"}) {
    stored::Restart& restart = plan.state.restarts.emplace_back();
    restart.mutable_service()->set_unit(unit);
    restart.set_was_running(unit == "dependent.service");
  }

  const ChangeFacts facts = FactsOfChange(plan);
  EXPECT_THAT(facts.guaranteed, ElementsAre("managed.service", "restarted.service", "/built"));
  EXPECT_THAT(facts.interrupted_units, ElementsAre("dependent.service"));
  EXPECT_THAT(facts.managed_units, UnorderedElementsAre("managed.service", "found.service",
                                                        "restarted.service", "dependent.service"));
}

}  // namespace
}  // namespace gpuform::agent::gate_test
