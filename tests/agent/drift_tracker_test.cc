#include "agent/drift/drift_tracker.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace drift_tracker_test {

TimePoint At(int second) { return TimePoint(std::chrono::seconds(second)); }

v1::NodeState VerifiedNode() {
  v1::NodeState state;
  state.mutable_report()->set_state(v1::Report::VERIFIED);
  return state;
}

Drifts LoaderDrift() {
  Drifts drifts;
  v1::Drift& drift = *drifts.Add();
  drift.set_id("drift.loader");
  drift.set_repairable(true);
  return drifts;
}

TEST(DriftTracker, AQuickScanReportsDriftAtOnceButOffersNoRepair) {
  DriftTracker tracker;
  tracker.AddFullScan(VerifiedNode(), At(2));
  EXPECT_FALSE(tracker.AddQuickScan(LoaderDrift(), At(1))) << "it is older than the full scan";
  EXPECT_FALSE(tracker.HasPending());
  EXPECT_TRUE(tracker.AddQuickScan(LoaderDrift(), At(3)));
  const v1::NodeState state = tracker.State();
  EXPECT_EQ(state.report().state(), v1::Report::DRIFTED);
  ASSERT_EQ(state.drifts_size(), 1);
  EXPECT_FALSE(state.drifts(0).repairable());
}

TEST(DriftTracker, OnlyAFullScanThatBeganAfterAWriteSettlesIt) {
  DriftTracker tracker;
  EXPECT_TRUE(tracker.AddEnvironmentWrite("/opt/env", At(1)));
  EXPECT_FALSE(tracker.AddEnvironmentWrite("/opt/env", At(3)));
  tracker.AddFullScan(VerifiedNode(), At(2));
  EXPECT_TRUE(tracker.IsPending("/opt/env"));
  tracker.AddFullScan(VerifiedNode(), At(4));
  EXPECT_EQ(tracker.State().report().state(), v1::Report::VERIFIED);
}

TEST(DriftTracker, GpuformsOwnChangeMakesTheNodePending) {
  DriftTracker tracker;
  tracker.AddFullScan(VerifiedNode(), At(1));
  tracker.AddQuickScan(LoaderDrift(), At(2));
  tracker.SetBusy(Refused("a change is running"));
  EXPECT_EQ(tracker.State().report().state(), v1::Report::PENDING);
  EXPECT_EQ(tracker.State().drifts_size(), 0);
}

}  // namespace drift_tracker_test
}  // namespace gpuform::agent
