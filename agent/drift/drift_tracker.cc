#include "agent/drift/drift_tracker.h"

#include "common/findings.h"

namespace gpuform::agent {

bool DriftTracker::AddPending(const v1::Drift& drift, TimePoint when) {
  for (PendingDrift& pending : pending_) {
    if (!IsSameDrift(pending.drift, drift)) continue;
    pending.last_seen = std::max(pending.last_seen, when);
    return false;
  }
  // While the writes go on, nobody should act on what is known so far.
  v1::Drift& added = pending_.emplace_back(PendingDrift{drift, when}).drift;
  added.clear_edits();
  added.clear_repairable();
  return true;
}

bool DriftTracker::AddEnvironmentWrite(const std::string& environment, TimePoint now) {
  v1::Drift drift;
  drift.set_id(Name(FindingId::kDriftPython));
  drift.set_subject(environment);
  drift.set_summary(environment + " is being changed");
  drift.set_noticed_at(WallClock());
  drift.set_changed_at(drift.noticed_at());
  return AddPending(drift, now);
}

bool DriftTracker::IsPending(const std::string& subject) const {
  return Any(pending_, [&](auto& one) { return one.drift.subject() == subject; });
}

bool DriftTracker::IsDiagnosed(const v1::Drift& drift) const {
  const v1::Drift* known = FindDrift(last_scan_.drifts(), drift);
  return known != nullptr && ShowsSameChange(*known, drift);
}

bool DriftTracker::MatchesLastScan(const Drifts& drifts) const {
  return drifts.size() == last_scan_.drifts_size() &&
         std::ranges::all_of(drifts, [&](auto& one) { return IsDiagnosed(one); });
}

bool DriftTracker::AddQuickScan(const Drifts& drifts, TimePoint began) {
  if (began < last_scan_began_) return false;
  for (const v1::Drift& drift : drifts) {
    if (!IsDiagnosed(drift)) AddPending(drift, began);
  }
  return !MatchesLastScan(drifts);
}

void DriftTracker::AddFullScan(const StatusOr<v1::NodeState>& state, TimePoint began) {
  last_scan_began_ = began;
  if (!state.ok()) {
    // A GPU that hangs can be why the scan failed, so its earlier health must not stand.
    last_scan_.mutable_report()->clear_gpus();
    return SetError(Error(state.status()).In("the node cannot be examined"));
  }
  last_scan_ = *state;
  // If a change is running, the writes that were seen are gpuform's own.
  const bool is_busy = last_scan_.report().plan().busy();
  std::erase_if(pending_, [&](auto& one) { return is_busy || one.last_seen <= began; });
}

void DriftTracker::SetBusy(const Status& busy) {
  if (!HasState()) return;
  SetError(busy);
  last_scan_.mutable_report()->set_state(v1::Report::PENDING);
  last_scan_.mutable_report()->mutable_plan()->set_busy(true);
}

void DriftTracker::SetError(const Status& error) {
  pending_.clear();
  last_scan_.clear_drifts();
  v1::Report& report = *last_scan_.mutable_report();
  report.clear_findings();
  report.clear_checks();
  report.clear_plan();
  AddFailure(report, error, FindingId::kNodeError);
}

v1::NodeState DriftTracker::State() const {
  v1::NodeState state = last_scan_;
  Drifts& drifts = *state.mutable_drifts();
  for (const PendingDrift& pending : pending_) {
    const auto diagnosed =
        std::ranges::find_if(drifts, [&](auto& one) { return IsSameDrift(one, pending.drift); });
    (diagnosed == drifts.end() ? *drifts.Add() : *diagnosed) = pending.drift;
    state.mutable_report()->set_state(v1::Report::DRIFTED);
  }
  return state;
}

}  // namespace gpuform::agent
