// Which failed checks undo an apply, a repair and a rollback.
#include "agent/verifying/blocking.h"

#include "common/findings.h"
#include "tests/support.h"

namespace gpuform::agent::blocking_test {
namespace {

using enum CheckId;

constexpr Intent::Kind kApply = Intent::Kind::kPlaybook;
constexpr Intent::Kind kRepair = Intent::Kind::kRepair;
constexpr Intent::Kind kRollback = Intent::Kind::kRollback;
constexpr char kServer[] = "server.service";

class BlockingTest : public testing::Test {
 protected:
  // Whether a change of that kind is undone when the check has that result.
  bool Undoes(Intent::Kind kind, CheckId id, const std::string& subject = kServer,
              v1::Check::Result result = v1::Check::FAIL) const {
    NodePlan plan(
        std::make_shared<NodeSnapshot>(Layout::Below(root_.Path()), probe::Gpus(), records_),
        {.kind = kind, .waivers = new_waivers_}, {});
    plan.state = state_;
    Verdict verdict = {.checks = other_checks_};
    verdict.checks.push_back(MakeCheck(id, subject, result, "the evidence"));
    return !AllowsChange(verdict, plan);
  }

  void SomeoneChanged(ForeignPart::Kind kind, const std::string& name) {
    state_.foreign_parts.push_back({.kind = kind, .name = name, .difference = "it differs"});
  }

  void ChangeStopsRunning(const std::string& unit) {
    stored::Restart& restart = state_.restarts.emplace_back();
    restart.mutable_service()->set_unit(unit);
    restart.set_was_running(true);
  }

  Scratch root_;
  Records records_;
  ResourceStates state_;
  Waivers new_waivers_;
  std::vector<v1::Check> other_checks_;
};

TEST_F(BlockingTest, ACheckThatCannotTellUndoesAChangeLikeOneThatFails) {
  for (const Intent::Kind kind : {kApply, kRepair, kRollback}) {
    EXPECT_TRUE(Undoes(kind, kToolkitCompile, "cuda-13.0", v1::Check::FAIL));
    EXPECT_TRUE(Undoes(kind, kToolkitCompile, "cuda-13.0", v1::Check::UNKNOWN));
    EXPECT_FALSE(Undoes(kind, kToolkitCompile, "cuda-13.0", v1::Check::SKIPPED));
    EXPECT_FALSE(Undoes(kind, kToolkitCompile, "cuda-13.0", v1::Check::PASS));
  }
}

TEST_F(BlockingTest, WhatAnUndoCouldNotHelpUndoesNothing) {
  for (const CheckId id : {kRequiresGpus, kRequiresDriver, kServiceActive, kServiceCurrent})
    EXPECT_FALSE(Undoes(kApply, id)) << Name(id);
}

TEST_F(BlockingTest, AServiceThatFailsUndoesAnApplyButNeverARollback) {
  for (const CheckId id :
       {kServiceStart, kServiceReady, kServiceSmoke, kServiceEnvironment, kPythonImport}) {
    EXPECT_TRUE(Undoes(kApply, id)) << Name(id);
    EXPECT_TRUE(Undoes(kRepair, id)) << Name(id);
    EXPECT_FALSE(Undoes(kRollback, id)) << Name(id);
  }
}

TEST_F(BlockingTest, OnlyAPlaybookMustMatchTheBaselines) {
  EXPECT_TRUE(Undoes(kApply, kBaselineToolkit));
  for (const Intent::Kind kind : {kRepair, kRollback, Intent::Kind::kOtherStack})
    EXPECT_FALSE(Undoes(kind, kBaselineToolkit));
}

TEST_F(BlockingTest, ARetiredToolkitMayStayUntilItsPackagesAreRemoved) {
  EXPECT_TRUE(Undoes(kApply, kToolkitRetired, "cuda-12.4"));
  state_.packages.removals.emplace_back();
  EXPECT_FALSE(Undoes(kApply, kToolkitRetired, "cuda-12.4"));
}

TEST_F(BlockingTest, AWaiverThatTheChangeDropsStillCoversARollback) {
  records_.node.add_accept()->set_id("loader.missing");
  EXPECT_TRUE(Undoes(kApply, kLibraryLoad, "libnvrtc.so.13"));
  EXPECT_FALSE(Undoes(kRollback, kLibraryLoad, "libnvrtc.so.13"));
  new_waivers_ = records_.node.accept();
  EXPECT_FALSE(Undoes(kApply, kLibraryLoad, "libnvrtc.so.13"));
}

TEST_F(BlockingTest, AToolkitThatOthersHaveChangedDoesNotUndoARepairOfTheRest) {
  EXPECT_TRUE(Undoes(kRepair, kHeaderCompile, "cuda-13.0/curand.h"));
  SomeoneChanged(ForeignPart::Kind::kToolkit, "cuda-12.8");
  EXPECT_FALSE(Undoes(kRepair, kToolkitLibrary, "cuda-12.8/libnvrtc.so.12"));
  // It may lend its headers to another toolkit, but that one's own libraries must load.
  EXPECT_FALSE(Undoes(kRepair, kHeaderCompile, "cuda-13.0/curand.h"));
  EXPECT_TRUE(Undoes(kRepair, kToolkitLibrary, "cuda-13.0/libnvrtc.so.13"));
  EXPECT_TRUE(Undoes(kApply, kToolkitLibrary, "cuda-12.8/libnvrtc.so.12"));
}

TEST_F(BlockingTest, NothingExcusesTheFilesThatGpuformWrote) {
  SomeoneChanged(ForeignPart::Kind::kToolkit, "cuda-12.8");
  for (const CheckId id : {kToolkitFiles, kToolkitLink, kLoaderConf, kPythonFiles, kServiceDropin})
    EXPECT_TRUE(Undoes(kRollback, id, "cuda-12.8")) << Name(id);
}

TEST_F(BlockingTest, AnEnvironmentThatOthersHaveChangedExcusesOnlyItsOwnImports) {
  SomeoneChanged(ForeignPart::Kind::kEnvironment, "/opt/found");
  EXPECT_FALSE(Undoes(kRepair, kPythonImport, "/opt/found"));
  EXPECT_TRUE(Undoes(kRepair, kPythonImport, "/opt/built"));
}

TEST_F(BlockingTest, ARepairAnswersForAServiceOnlyIfItWasRunning) {
  SomeoneChanged(ForeignPart::Kind::kCommand, kServer);
  EXPECT_FALSE(Undoes(kRepair, kServiceStart));
  ChangeStopsRunning(kServer);
  EXPECT_TRUE(Undoes(kRepair, kServiceStart));
}

TEST_F(BlockingTest, ABrokenDriverStopsARepairOnlyIfThatWouldStopAServiceThatNeedsIt) {
  EXPECT_TRUE(Undoes(kApply, kDriverLoad, "libcuda.so.1"));
  EXPECT_FALSE(Undoes(kRepair, kDriverLoad, "libcuda.so.1"));
  ChangeStopsRunning(kServer);
  EXPECT_TRUE(Undoes(kRepair, kDriverLoad, "libcuda.so.1"));
  EXPECT_TRUE(Undoes(kRepair, kDriverCopy, kServer));
  EXPECT_FALSE(Undoes(kRepair, kDriverCopy, "other.service"));
  EXPECT_FALSE(Undoes(kRollback, kDriverLoad, "libcuda.so.1"));
}

TEST_F(BlockingTest, ABrokenDriverExcusesTheImportsThatNeedIt) {
  other_checks_ = {MakeCheck(kDriverLoad, "libcuda.so.1", v1::Check::FAIL, "it is missing")};
  EXPECT_FALSE(Undoes(kRepair, kPythonImport, "/opt/built"));
}

}  // namespace
}  // namespace gpuform::agent::blocking_test
