#include <google/protobuf/text_format.h>

#include "controller/watch/metrics.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace gpu_metrics_test {

// The series about GPUs, without their common parts, of a host whose Report is given as text.
Strings GpuSeries(const std::string& report) {
  v1::NodeState state;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(report, state.mutable_report()));
  const std::vector<Host> hosts = {{.name = "a"}};
  FleetState fleet(hosts, {});
  fleet.OnState(0, state, 1);
  EXPECT_THAT(fleet.TakeChanges(false).events, IsEmpty());
  Strings series;
  for (std::string line : Split(MetricsText(fleet, {}, {}), "\n")) {
    if (!line.starts_with("gpuform_host_gpu") && !line.starts_with("gpuform_host_xids")) continue;
    std::erase(line, '"');
    series.push_back(Join(Split(line.substr(std::string_view("gpuform_host_").size()), "{}"), ""));
    series.back().erase(series.back().find("host=a"), std::string_view("host=a").size());
  }
  return series;
}

TEST(GpuMetrics, AFieldThatIsUnsetGivesNoSeries) {
  EXPECT_THAT(GpuSeries(""), IsEmpty());
  EXPECT_THAT(GpuSeries("gpus {} gpus {}"), ElementsAre("gpus 2"));
}

TEST(GpuMetrics, AZeroNeedsTheWordOfEveryGpuThatIsNotLost) {
  EXPECT_THAT(GpuSeries("gpus { uncorrected_errors: 0 } gpus {}"), ElementsAre("gpus 2"));
  EXPECT_THAT(GpuSeries("gpus { uncorrected_errors: 3 } gpus {}"),
              ElementsAre("gpus 2", "gpu_uncorrected_errors 3"));
  EXPECT_THAT(GpuSeries("gpus { uncorrected_errors: 0 } gpus { lost: true }"),
              ElementsAre("gpus 2", "gpus_lost 1", "gpu_uncorrected_errors 0"));
}

TEST(GpuMetrics, AHostsGpusAreSummedUp) {
  EXPECT_THAT(GpuSeries(R"(
      gpus { lost: false fabric: READY recovery: NONE uncorrected_errors: 1 remapped_rows: 2
             remap_pending: false remap_failed: false nvlinks: 18 peers: 0 persistence_mode: true }
      gpus { lost: false fabric: FAILED recovery: 77 uncorrected_errors: 2 remapped_rows: 5
             remap_pending: true remap_failed: false nvlinks: 17 peers: 1 persistence_mode: false }
      )"),
              testing::ElementsAreArray(
                  {"gpus 2", "gpus_lost 0", "gpus_remap_pending 1", "gpus_remap_failed 0",
                   "gpus_persistence_off 1", "gpu_uncorrected_errors 3", "gpu_remapped_rows 7",
                   "gpu_fewest_nvlinks 17", "gpu_fewest_peers 0", "gpus_fabric,state=failed 1",
                   "gpus_fabric,state=ready 1", "gpus_recovery,action=none 1",
                   "gpus_recovery,action=other 1"}));
}

TEST(GpuMetrics, XidsAreCountedByCodeAndTheGravestSurviveTheLimit) {
  std::string report;
  for (int code = 0; code < 100; ++code)
    report += Format("xids {{ code: {} error_class: APPLICATION count: 1 }}", code);
  report += R"(xids { bus_id: "a" code: 119 error_class: RESET count: 2 }
               xids { bus_id: "b" code: 119 error_class: RESET count: 3 }
               xids { code: 20034 from_switch: true error_class: REBOOT count: 1 })";
  const Strings series = GpuSeries(report);
  ASSERT_EQ(series.size(), GpuSummary::kMaxXidCodes);
  EXPECT_EQ(series[0], "xids,device=switch,class=reboot,code=20034 1");
  EXPECT_EQ(series[1], "xids,device=gpu,class=reset,code=119 5");
}

}  // namespace gpu_metrics_test
}  // namespace gpuform::controller
