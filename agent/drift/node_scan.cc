#include "agent/drift/node_scan.h"

#include "agent/drift/automatic_repair.h"
#include "agent/drift/consequences.h"
#include "agent/drift/drift_explainer.h"
#include "agent/drift/drift_history.h"
#include "agent/drift/installers.h"
#include "agent/drift/package_logs.h"
#include "agent/drift/watch_targets.h"
#include "agent/host/log.h"
#include "agent/state/node_access.h"
#include "agent/verifying/status.h"
#include "common/cuda_releases.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

// A scan that raced with a writer is repeated, but the writes may never stop.
constexpr int kMaxScanAttempts = 3;

struct ScanAttempt {
  watch::Answer answer;
  // How many changes gpuform had made to the node when its records were read.
  uint32_t node_changes = 0;
};

void AddGpus(const probe::Gpus& gpus, v1::NodeState& state) {
  for (const probe::Gpus::Gpu& found : gpus.gpus()) {
    v1::NodeState::Gpu& gpu = *state.add_gpus();
    gpu.set_model(Printable(found.name()));
    if (found.capability() != 0) gpu.set_capability(CapabilityText(found.capability()));
    gpu.set_bus_id(Printable(found.bus_id()));
  }
}

ScanAttempt ScanOnce(const Layout& layout, const watch::Job& job) {
  using Reach = StatusOptions::Reach;
  const bool is_full = job.kind() == watch::Job::FULL_SCAN;
  ScanAttempt attempt;
  watch::Answer& answer = attempt.answer;
  v1::NodeState& state = *answer.mutable_state();
  const auto explain = [&](const Records& records, const NodePlan& plan, const v1::Report& status) {
    answer.set_compared(true);
    attempt.node_changes = records.node.changes();
    *state.mutable_policy() = records.node.drift();
    std::vector<DriftDetail> details = ExplainDrifts(records, plan, status);
    if (is_full) AddConsequences(records, status, details);
    for (DriftDetail& detail : details) *state.add_drifts() = std::move(detail.drift);
    for (watch::Target& target : StackTargets(plan)) *answer.add_targets() = std::move(target);
    AddGpus(plan.snapshot().gpus, state);
  };
  *state.mutable_report() = CheckNode(
      layout, {.reach = is_full ? Reach::kUnattended : Reach::kFiles, .anew = job.deep()}, explain);
  if (!answer.compared())
    *state.mutable_policy() = Store::Read(layout.Database()).value_or(Records()).node.drift();
  return attempt;
}

// Whether gpuform has begun a change since the scan read the records. Its writes are not drift.
bool RacedWithChange(const Layout& layout, uint32_t node_changes) {
  Records records;
  return !ReadRecordsWhenIdle(layout, records).ok() || records.node.changes() != node_changes;
}

// Whether comparing the files again gives other drifts, so that the scan may be inconsistent.
bool RacedWithWriter(const Layout& layout, const Drifts& drifts) {
  std::vector<DriftDetail> details;
  CheckNode(layout, {.reach = StatusOptions::Reach::kFiles},
            [&](auto& records, auto& plan, auto& status) {
              details = ExplainDrifts(records, plan, status);
            });
  return !std::ranges::equal(details, drifts, ShowsSameChange, &DriftDetail::drift);
}

// Sets when each drift was first noticed, and what made it.
void AddOrigins(const Layout& layout, const watch::Job& job, int64_t began, Drifts& drifts) {
  const DriftHistory history = ReadDriftHistory(layout).value_or(DriftHistory());
  for (v1::Drift& drift : drifts) {
    // A folder's ctime moves on and logs are rotated, so the first answers are the best.
    if (const v1::Drift* known = FindRecorded(history, drift)) {
      drift.set_changed_at(known->changed_at());
      drift.set_noticed_at(known->noticed_at());
      drift.set_by(known->by());
      continue;
    }
    const v1::Drift* noticed = FindDrift(job.noticed(), drift);
    drift.set_noticed_at(noticed != nullptr ? noticed->noticed_at()
                                            : NoticeTime(drift, began, WallClock()));
    if (drift.by().empty() && drift.diagnosed())
      drift.set_by(DescribePackageRunAt(layout, drift.changed_at() / 1000));
  }
}

// A drift finding is only a warning if no drift of its kind breaks anything.
void DowngradeHarmlessDrift(v1::NodeState& state) {
  for (v1::Finding& finding : *state.mutable_report()->mutable_findings()) {
    const bool breaks =
        Any(state.drifts(), [&](auto& one) { return one.id() == finding.id() && one.breaks(); });
    if (IsDrift(finding) && !breaks) finding.set_severity(v1::Finding::WARNING);
  }
}

bool IsStillBeingInstalled(const Layout& layout, const Drifts& drifts) {
  if (drifts.empty()) return false;
  const bool in_environment =
      Any(drifts, [](auto& one) { return one.id() == FindingId::kDriftPython; });
  return PackageManagerRuns(layout) || (in_environment && PythonInstallerRuns());
}

void SaveDrifts(const Layout& layout, const watch::Job& job, int64_t began, const Drifts& drifts) {
  // Records nothing while an installer runs, or each half-done state would become an event.
  if (!job.settled() && IsStillBeingInstalled(layout, drifts)) return;
  const Status saved = UpdateDriftHistory(layout, [&](DriftHistory& history) {
    if (!IsRepairing(layout)) RecordDrifts(history, drifts, began, WallClock());
  });
  // A node that gpuform has never changed has no state folder.
  if (!saved.ok() && !absl::IsNotFound(saved))
    LogWarning("cannot record drift: " + MessageOf(saved));
}

}  // namespace

watch::Answer ScanNode(const Layout& layout, const watch::Job& job) {
  const bool is_full = job.kind() == watch::Job::FULL_SCAN;
  for (int attempts = 1;; ++attempts) {
    const int64_t began = WallClock();
    ScanAttempt attempt = ScanOnce(layout, job);
    if (!attempt.answer.compared()) return std::move(attempt.answer);
    v1::NodeState& state = *attempt.answer.mutable_state();
    if (!state.drifts().empty()) {
      if (RacedWithChange(layout, attempt.node_changes)) continue;
      if (is_full && attempts < kMaxScanAttempts && RacedWithWriter(layout, state.drifts()))
        continue;
    }
    AddOrigins(layout, job, began, *state.mutable_drifts());
    if (is_full) {
      DowngradeHarmlessDrift(state);
      SaveDrifts(layout, job, began, state.drifts());
    }
    return std::move(attempt.answer);
  }
}

}  // namespace gpuform::agent
