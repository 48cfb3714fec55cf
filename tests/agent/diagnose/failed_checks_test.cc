// The finding that each failed check of a managed stack gives.
#include "agent/diagnose/failed_checks.h"

#include "common/findings.h"
#include "tests/agent/diagnose/fake_host.h"

namespace gpuform::agent::doctor_test {
namespace {

v1::Report ExplainChecks(const std::vector<v1::Check>& checks, const Waivers& waivers = {}) {
  v1::Report report;
  for (const v1::Check& check : checks) *report.add_checks() = check;
  ExplainFailedChecks(waivers, report);
  return report;
}

v1::Check FailedCheck(CheckId id) { return MakeCheck(id, Name(id), v1::Check::FAIL, "any words"); }

TEST(FailedChecks, EachGivesTheFindingOfItsOwnRow) {
  for (const CheckId id : AllCheckIds()) {
    const v1::Report report = ExplainChecks({FailedCheck(id)});
    EXPECT_EQ(Errors(report), Name(InfoOf(id).finding));
    EXPECT_EQ(report.state(),
              InfoOf(InfoOf(id).finding).is_drift ? v1::Report::DRIFTED : v1::Report::FAILED);
  }
}

TEST(FailedChecks, AReasonOrAToolsOwnWordsPickAMoreExactFinding) {
  using enum CheckId;
  constexpr v1::Check::Reason kNone = v1::Check::REASON_UNSPECIFIED;
  const std::vector<std::tuple<CheckId, v1::Check::Reason, const char*, const char*>> cases = {
      {kToolkitCompile, v1::Check::NO_HOST_COMPILER, "", "toolkit.host"},
      {kToolkitCompile, v1::Check::NO_TARGET, "", "toolkit.arch"},
      {kToolkitCompile, kNone, "#error -- unsupported GNU version!", "toolkit.host"},
      {kHeaderCompile, kNone, "exception specification is incompatible", "toolkit.host"},
      {kHeaderCompile, kNone, "curand.h: No such file or directory", "header.missing"},
      {kToolkitCompile, kNone, "nvcc: Permission denied", "toolkit.access"},
      {kLoaderCache, v1::Check::OTHER_FOLDER_FIRST, "", "loader.shadowed"},
      {kLibraryLoad, v1::Check::OTHER_COPY_LOADED, "", "loader.shadowed"},
      {kLibraryLoad, kNone, "version `GLIBC_2.38' not found", "abi.version"},
      {kToolkitLibrary, kNone, "undefined symbol: __nvJitLinkCreate_12_8", "abi.symbol"},
      {kNvrtcCompile, v1::Check::NVRTC_CANNOT_COMPILE, "", "loader.unreachable"},
      {kToolkitLibrary, v1::Check::NVRTC_CANNOT_COMPILE, "", "toolkit.incomplete"},
      // gpuform's own sentences decide nothing, and a service's log is not about its toolkit.
      {kLoaderCache, kNone, "/opt/old is ahead of gpuform's", "drift.loader"},
      {kLibraryLoad, kNone, "the loader picks a in place of b", "loader.missing"},
      {kServiceSmoke, kNone, "GLIBC: Permission denied", "service.down"},
  };
  for (const auto& [id, reason, evidence, finding] : cases)
    EXPECT_EQ(Errors(ExplainChecks({MakeCheck(id, "it", v1::Check::FAIL, evidence, reason)})),
              finding)
        << Name(id) << ": " << evidence;
}

TEST(FailedChecks, AProbeFollowsOnlyFromDriftInWhatItUses) {
  const v1::Report report =
      ExplainChecks({FailedCheck(CheckId::kLibraryLoad), FailedCheck(CheckId::kToolkitCompile),
                     FailedCheck(CheckId::kLoaderConf)});
  ASSERT_EQ(Ids(report), "drift.loader loader.missing toolkit.incomplete");
  EXPECT_EQ(Join(report.findings(1).caused_by()), "drift.loader");
  EXPECT_EQ(report.findings(1).fix(), report.findings(0).fix());
  EXPECT_EQ(Join(report.findings(2).caused_by()), "");
}

TEST(FailedChecks, AWaiverCoversAFaultAndNeverDrift) {
  Waivers everything;
  everything.Add()->set_id("*");
  EXPECT_EQ(ExplainChecks({FailedCheck(CheckId::kLibraryLoad)}, everything).state(),
            v1::Report::VERIFIED);
  EXPECT_FALSE(FailsUnwaived(everything, FailedCheck(CheckId::kLibraryLoad)));
  EXPECT_TRUE(FailsUnwaived(everything, FailedCheck(CheckId::kLoaderConf)));
}

TEST(FailedChecks, UnknownIsNeverGreen) {
  const auto unknown = [](CheckId id) {
    return ExplainChecks({MakeCheck(id, "it", v1::Check::UNKNOWN, "")});
  };
  EXPECT_EQ(Ids(unknown(CheckId::kToolkitCompile)), "check.unknown");
  EXPECT_EQ(unknown(CheckId::kToolkitCompile).state(), v1::Report::PENDING);
  EXPECT_FALSE(OnlyAwaitsRestart(unknown(CheckId::kToolkitCompile)));
  EXPECT_EQ(Ids(unknown(CheckId::kServiceCurrent)), "service.stale");
  EXPECT_TRUE(OnlyAwaitsRestart(unknown(CheckId::kServiceCurrent)));
}

}  // namespace
}  // namespace gpuform::agent::doctor_test
