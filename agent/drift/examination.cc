#include "agent/drift/examination.h"

#include "agent/drift/consequences.h"
#include "agent/drift/installers.h"
#include "agent/drift/ledger.h"
#include "agent/drift/package_logs.h"
#include "agent/drift/self_repair.h"
#include "agent/drift/targets.h"
#include "agent/engine/reporting.h"
#include "agent/engine/status.h"
#include "agent/host/log.h"
#include "common/cuda_releases.h"

namespace gpuform::agent {
namespace {

// The writes may never stop.
constexpr int kMaxTries = 3;

void AddHistory(const Layout& layout, const watch::Job& job, int64_t began, Drifts& drifts) {
  const watch::Ledger ledger = ReadLedger(layout).value_or(watch::Ledger());
  for (v1::Drift& drift : drifts) {
    // A folder's time moves on, and logs are rotated, so the first answers stand.
    const v1::Drift* known = FindDrift(ledger.drifts(), drift);
    if (known != nullptr && known->summary() == drift.summary()) {
      drift.set_changed_at(known->changed_at());
      drift.set_noticed_at(known->noticed_at());
      drift.set_by(known->by());
      continue;
    }
    const v1::Drift* noticed = FindDrift(job.noticed(), drift);
    drift.set_noticed_at(noticed != nullptr ? noticed->noticed_at() : began);
    if (drift.by().empty() && drift.diagnosed())
      drift.set_by(PackageWorkAt(layout, drift.changed_at() / 1000));
  }
}

void Record(const Layout& layout, const watch::Job& job, int64_t began, const Drifts& drifts) {
  // What is half done would be an event of its own.
  const bool of_python = Any(drifts, [](auto& one) { return one.id() == "drift.python"; });
  if (!job.settled() && !drifts.empty() &&
      (PackageManagerRuns(layout) || (of_python && PythonInstallerRuns())))
    return;
  const Status recorded = UpdateLedger(layout, [&](watch::Ledger& ledger) {
    if (!IsRepairing(layout)) RecordDrifts(ledger, drifts, began, WallClock());
  });
  if (!recorded.ok() && !absl::IsNotFound(recorded))
    LogWarning("cannot record drift: " + MessageOf(recorded));
}

void SoftenHarmless(v1::NodeState& state) {
  for (v1::Finding& finding : *state.mutable_report()->mutable_findings()) {
    if (finding.id().starts_with("drift.") &&
        !Any(state.drifts(), [&](auto& one) { return one.id() == finding.id() && one.breaks(); }))
      finding.set_severity(v1::Finding::WARNING);
  }
}

// gpuform's own change makes a look worthless.
bool IsAtRest(const Layout& layout, uint32_t changes) {
  Records records;
  return ReadAtRest(layout, records).ok() && records.node.changes() == changes;
}

// A look that someone's write has overtaken may have seen half of it.
bool AreStillSo(const Layout& layout, const Drifts& drifts) {
  std::vector<Clue> clues;
  CheckNode(
      layout, {.reach = StatusOptions::Reach::kFiles},
      [&](auto& records, auto& draft, auto& status) { clues = FindClues(records, draft, status); });
  return std::ranges::equal(clues, drifts, [](const Clue& now, const v1::Drift& was) {
    return now.drift.summary() == was.summary();
  });
}

}  // namespace

watch::Answer Examine(const Layout& layout, const watch::Job& job) {
  using Reach = StatusOptions::Reach;
  const bool diagnoses = job.kind() == watch::Job::EXAMINE;
  for (int tries = 1;; ++tries) {
    const int64_t began = WallClock();
    watch::Answer answer;
    v1::NodeState& state = *answer.mutable_state();
    uint32_t changes = 0;
    const auto read = [&](const Records& records, const Draft& draft, const v1::Report& status) {
      answer.set_judged(true);
      changes = records.node.changes();
      *state.mutable_policy() = records.node.drift();
      std::vector<Clue> clues = FindClues(records, draft, status);
      if (diagnoses) AddConsequences(records, status, clues);
      for (Clue& clue : clues) *state.add_drifts() = std::move(clue.drift);
      for (watch::Target& target : ListTargets(draft)) *answer.add_targets() = std::move(target);
      for (const probe::Gpus::Gpu& found : draft.gpus.gpus()) {
        v1::NodeState::Gpu& gpu = *state.add_gpus();
        gpu.set_model(Printable(found.name()));
        if (found.capability() != 0) gpu.set_capability(CapabilityText(found.capability()));
        gpu.set_bus_id(Printable(found.bus_id()));
      }
    };
    *state.mutable_report() = CheckNode(
        layout, {.reach = diagnoses ? Reach::kUnattended : Reach::kFiles, .anew = job.deep()},
        read);
    if (!answer.judged()) {
      *state.mutable_policy() = Store::Read(layout.Database()).value_or(Records()).node.drift();
      return answer;
    }
    if (!state.drifts().empty() && !IsAtRest(layout, changes)) continue;
    if (diagnoses && !state.drifts().empty() && tries < kMaxTries &&
        !AreStillSo(layout, state.drifts()))
      continue;
    AddHistory(layout, job, began, *state.mutable_drifts());
    if (!diagnoses) return answer;
    SoftenHarmless(state);
    Record(layout, job, began, state.drifts());
    return answer;
  }
}

}  // namespace gpuform::agent
