#include "agent/drift/node_state.h"

#include "agent/drift/drift_tracker.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace node_state_test {

v1::NodeState NodeWithHealthyGpu() {
  v1::NodeState state;
  state.mutable_report()->add_checks()->set_checked_at("2026-01-01T00:00:00Z");
  state.mutable_report()->add_gpus()->set_uncorrected_errors(0);
  state.mutable_report()->add_xids()->set_count(1);
  return state;
}

TEST(NodeState, AChangeOfOnlyAGpusHealthIsSentToWatchers) {
  const std::string known = DigestOfState(NodeWithHealthyGpu());
  v1::NodeState state = NodeWithHealthyGpu();
  state.mutable_report()->mutable_checks(0)->set_checked_at("2026-01-01T00:10:00Z");
  EXPECT_EQ(DigestOfState(state), known);
  state.mutable_report()->mutable_gpus(0)->clear_uncorrected_errors();
  EXPECT_NE(DigestOfState(state), known);
  state = NodeWithHealthyGpu();
  state.mutable_report()->mutable_xids(0)->set_count(2);
  EXPECT_NE(DigestOfState(state), known);
}

TEST(NodeState, GpuHealthOutlastsAChangeButNotAFailedScan) {
  DriftTracker tracker;
  tracker.AddFullScan(NodeWithHealthyGpu(), {});
  tracker.SetBusy(Refused("a change is running"));
  EXPECT_EQ(tracker.State().report().gpus_size(), 1);
  tracker.AddFullScan(Status(Failed("it ran out of time")), {});
  EXPECT_EQ(tracker.State().report().gpus_size(), 0);
}

}  // namespace node_state_test
}  // namespace gpuform::agent
