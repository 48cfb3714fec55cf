#include "agent/drift/sightings.h"

#include "common/findings.h"

namespace gpuform::agent {
namespace {

bool IsSame(const v1::Drift& a, const v1::Drift& b) {
  return a.id() == b.id() && a.subject() == b.subject();
}

}  // namespace

bool Sightings::See(const v1::Drift& drift, Moment when) {
  for (Sighting& sighting : seen_) {
    if (!IsSame(sighting.drift, drift)) continue;
    sighting.last = std::max(sighting.last, when);
    return false;
  }
  v1::Drift& kept = seen_.emplace_back(Sighting{drift, when}).drift;
  kept.clear_edits();
  kept.clear_repairable();
  return true;
}

bool Sightings::Presume(const std::string& environment, Moment now) {
  v1::Drift drift;
  drift.set_id("drift.python");
  drift.set_subject(environment);
  drift.set_summary(environment + " is being changed");
  drift.set_noticed_at(WallClock());
  drift.set_changed_at(drift.noticed_at());
  return See(drift, now);
}

bool Sightings::Presumes(const std::string& environment) const {
  return Any(seen_, [&](auto& one) { return one.drift.subject() == environment; });
}

bool Sightings::IsDiagnosed(const v1::Drift& drift) const {
  const v1::Drift* known = FindDrift(diagnosed(), drift);
  return known != nullptr && known->summary() == drift.summary();
}

bool Sightings::Agrees(const Drifts& drifts) const {
  return drifts.size() == diagnosed().size() &&
         std::ranges::all_of(drifts, [&](auto& one) { return IsDiagnosed(one); });
}

bool Sightings::TakeGlance(const Drifts& drifts, Moment began) {
  if (began < examined_at_) return false;
  for (const v1::Drift& drift : drifts) {
    if (!IsDiagnosed(drift)) See(drift, began);
  }
  return !Agrees(drifts);
}

void Sightings::TakeLook(const StatusOr<v1::NodeState>& state, Moment began) {
  examined_at_ = began;
  if (!state.ok()) return SetTrouble(Error(state.status()).In("the node cannot be examined"));
  examined_ = *state;
  std::erase_if(seen_, [&](const Sighting& one) {
    return one.last <= began || examined_.report().plan().busy();
  });
}

void Sightings::SetBusy(const Status& busy) {
  if (!HasState()) return;
  SetTrouble(busy);
  examined_.mutable_report()->set_state(v1::Report::PENDING);
  examined_.mutable_report()->mutable_plan()->set_busy(true);
}

void Sightings::SetTrouble(const Status& trouble) {
  seen_.clear();
  examined_.clear_drifts();
  v1::Report& report = *examined_.mutable_report();
  report.clear_findings();
  report.clear_checks();
  report.clear_plan();
  AddFailure(report, trouble, "node.error");
}

v1::NodeState Sightings::State() const {
  v1::NodeState state = examined_;
  Drifts& drifts = *state.mutable_drifts();
  for (const Sighting& sighting : seen_) {
    const auto old =
        std::ranges::find_if(drifts, [&](auto& one) { return IsSame(one, sighting.drift); });
    (old == drifts.end() ? *drifts.Add() : *old) = sighting.drift;
    state.mutable_report()->set_state(v1::Report::DRIFTED);
  }
  return state;
}

}  // namespace gpuform::agent
