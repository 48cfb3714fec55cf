#include "agent/drift/self_repair.h"

#include "agent/drift/ledger.h"
#include "agent/engine/engine.h"
#include "agent/engine/last_change.h"
#include "agent/engine/restoration.h"
#include "agent/engine/store.h"
#include "agent/host/node_lock.h"
#include "agent/resources/baselines.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr char kActor[] = "automatic repair";

std::string LockOf(const Layout& layout) { return layout.state + "/drift.lock"; }

bool IsOwnInterruption(const v1::Report& report) {
  return report.plan().needs_recovery() && report.last_change().actor() == kActor;
}

// Whether a repair goes on in spite of the drift: see agent/engine/tolerated_faults.h.
bool IsTolerated(const v1::Drift& drift, const watch::Ledger& ledger) {
  if (drift.id() != "drift.service")
    return Contains(Strings{"drift.driver", "drift.python", "drift.toolkit"}, drift.id());
  return Any(ledger.drifts(), [&](const v1::Drift& one) {
    return IsForeignSubject(one.subject()) && IsWithin(one.subject(), drift.subject());
  });
}

// A change must leave every other check of the stack passing, or it is undone.
const v1::Drift* Obstacle(const watch::Ledger& ledger) {
  for (const v1::Drift& drift : ledger.drifts()) {
    if (!drift.repairable() && !IsTolerated(drift, ledger)) return &drift;
  }
  return nullptr;
}

std::string NoteOf(const v1::Report& report) {
  const v1::Plan& plan = report.plan();
  std::string note;
  if (!plan.restarts().empty()) note += "; restarted " + Join(plan.restarts());
  if (!plan.losses().empty()) {
    note += Format("; took out {} (that stays in the old tree, and `gpuform gc` keeps it)",
                   JoinSome({plan.losses().begin(), plan.losses().end()}));
  }
  return note;
}

std::string WhyFailed(const v1::Report& report) {
  if (report.outcome() == v1::Report::UNCHANGED) return "restoring the stack would change nothing";
  const auto error = std::ranges::find_if(report.findings(), Blocks);
  std::string why = error == report.findings().end() ? "a check could not tell" : error->summary();
  if (report.outcome() == v1::Report::ROLLED_BACK) why += ", so it was undone";
  if (report.outcome() == v1::Report::ROLLBACK_FAILED) why += ", and it could not be undone";
  return why;
}

// A rollout that comes back asks how its switch ended, and would else try a failed one again.
void KeepUnheard(const Layout& layout, const std::optional<v1::LastChange>& earlier) {
  if (!earlier || !earlier->unheard() || earlier->actor() == kActor) return;
  const auto lock = NodeLock::Acquire(layout.LockFile(), kActor);
  const auto records = Store::Read(layout.Database());
  if (!lock.ok() || !records.ok() || records->journal) return;
  const auto last = ReadLastChange(layout, *records, true);
  if (last && last->actor() == kActor) NoteChange(layout, *records, *earlier);
}

}  // namespace

bool IsRepairDue(const v1::NodeState& state, const watch::Ledger& ledger, int64_t now) {
  if (ledger.retry_at() > now) return false;
  return IsOwnInterruption(state.report()) ||
         (state.policy().repair() && !IsHeld(ledger, now) &&
          Any(state.drifts(), [](auto& one) { return one.repairable(); }));
}

bool IsRepairing(const Layout& layout) { return !NodeLock::CheckFree(LockOf(layout)).ok(); }

Status RepairDrift(const Layout& layout) {
  const auto lock = NodeLock::Acquire(LockOf(layout), kActor);
  if (!lock.ok()) return IdOf(lock.status()) == "node.busy" ? OkStatus() : lock.status();
  const auto fail = [&](const std::string& why) {
    return UpdateLedger(layout,
                        [&](auto& ledger) { RecordFailedRepair(ledger, why, WallClock()); });
  };
  ASSIGN_OR_RETURN(const Records records, Store::Read(layout.Database()));
  if (records.journal) {
    if (records.journal->actor() != kActor) return OkStatus();
    const v1::Report undone = Engine(layout).Recover(kActor, false);
    return fail(undone.findings().empty() ? "it was interrupted, and has been undone"
                                          : undone.findings(0).summary());
  }
  bool admitted = false;
  Strings affected;
  RETURN_IF_ERROR(UpdateLedger(layout, [&](watch::Ledger& ledger) {
    const int64_t now = WallClock();
    // The caller's knowledge may be old.
    if (!records.node.drift().repair() || IsHeld(ledger, now) || ledger.retry_at() > now ||
        !Any(ledger.drifts(), [](auto& one) { return one.repairable(); }))
      return;
    if (const v1::Drift* obstacle = Obstacle(ledger))
      return RecordFailedRepair(ledger, "a person must first see to this: " + obstacle->summary(),
                                now);
    admitted = AdmitRepair(ledger, now);
    for (const v1::Drift& drift : ledger.drifts())
      affected.insert(affected.end(), drift.affects().begin(), drift.affects().end());
  }));
  if (!admitted) return OkStatus();
  // As unattended, so that a person's command waits for it and is not refused.
  const Caller caller = {kActor, [](const std::string&) {}, [] { return true; }};
  const auto earlier = ReadLastChange(layout, records, false);
  const v1::Report report = RestoreStack(layout, records.node.drift().restart(), affected, caller);
  if (report.plan().busy() || report.plan().needs_recovery()) return OkStatus();
  KeepUnheard(layout, earlier);
  if (report.outcome() != v1::Report::CHANGED) return fail(WhyFailed(report));
  return UpdateLedger(layout,
                      [&](auto& ledger) { RecordRepair(ledger, NoteOf(report), WallClock()); });
}

}  // namespace gpuform::agent
