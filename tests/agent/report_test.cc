#include "agent/diagnose/failed_checks.h"
#include "common/report/reports.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace {

v1::Report Checked(const std::vector<std::pair<std::string, v1::Check::Result>>& results) {
  v1::Report report;
  report.set_generation(4);
  report.set_playbook("blackwell");
  for (const auto& [id, result] : results) {
    v1::Check& check = *report.add_checks();
    check.set_id(id);
    check.set_subject(id == "loader.conf" ? "the conf" : "libx.so");
    check.set_result(result);
    check.set_evidence(result == v1::Check::PASS ? "loaded" : "it is missing");
  }
  ExplainFailedChecks({}, report);
  return report;
}

TEST(Report, OneCauseOnManyHostsIsShownOnceWithItsEffectsUnderIt) {
  const v1::Report broken =
      Checked({{"library.load", v1::Check::FAIL}, {"loader.conf", v1::Check::FAIL}});
  const v1::Report good = Checked({{"library.load", v1::Check::PASS}});
  EXPECT_EQ(RenderText({{"a", broken}, {"b", good}, {"c", broken}}, View::kStatus, false),
            R"(a, c: drifted, generation 4 of blackwell
  fail     library.load  libx.so   it is missing
  fail     loader.conf   the conf  it is missing
  error  drift.loader  the conf is not as gpuform left it
    cause  it is missing
    so     libx.so does not load
    fix    Apply the playbook again: it mends only what differs.

b: verified, generation 4 of blackwell
  pass     library.load  libx.so  loaded

3 hosts: 2 drifted, 1 verified
)");
}

TEST(Report, AFailureOutranksWhatIsUnknown) {
  v1::Report silent;
  silent.set_state(v1::Report::UNREACHABLE);
  const auto status = [](const std::vector<HostReport>& all) {
    return ExitStatus(all, View::kStatus);
  };
  const auto host = [](v1::Check::Result result) -> HostReport {
    return {"h", Checked({{"library.load", result}})};
  };
  EXPECT_EQ(status({host(v1::Check::PASS), host(v1::Check::SKIPPED)}), 0);
  EXPECT_EQ(status({host(v1::Check::PASS), host(v1::Check::UNKNOWN)}), 3);
  EXPECT_EQ(status({{"h", silent}, host(v1::Check::PASS)}), 3);
  EXPECT_EQ(status({{"h", silent}, host(v1::Check::FAIL), host(v1::Check::UNKNOWN)}), 1);
}

}  // namespace
}  // namespace gpuform::agent
