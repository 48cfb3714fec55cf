#include "agent/drift/node_state.h"

#include "agent/drift/job_process.h"
#include "agent/drift/ledger.h"
#include "agent/host/node_lock.h"
#include "common/text.h"

namespace gpuform::agent {

void AddLedger(const StatusOr<watch::Ledger>& ledger, v1::NodeState& state) {
  if (!ledger.ok()) {
    state.set_repair_trouble(
        Printable("no drift is recorded or repaired: " + MessageOf(ledger.status())));
    return;
  }
  *state.mutable_events() = ledger->events();
  if (IsHeld(*ledger, WallClock())) *state.mutable_hold() = ledger->hold();
  if (state.policy().repair() && !ledger->trouble().empty())
    state.set_repair_trouble(ledger->trouble());
}

std::string DaemonLockOf(const Layout& layout) { return layout.root + "/run/gpuform-agent.lock"; }

std::string TroubleWithoutDaemon(const Layout& layout, const v1::Report& report) {
  if (report.generation() == 0 || !NodeLock::CheckFree(DaemonLockOf(layout)).ok()) return "";
  return "no daemon runs, so drift is seen only while someone looks, and is not repaired";
}

StatusOr<v1::NodeState> LookAtNode(const Layout& layout, const watch::Job& job,
                                   const std::function<bool()>& has_gone) {
  JobProcess process(job);
  while (!has_gone()) {
    auto answer = process.Collect(100);
    if (!answer) continue;
    RETURN_IF_ERROR(answer->status());
    v1::NodeState state = std::move(*(*answer)->mutable_state());
    AddLedger(ReadLedger(layout), state);
    return state;
  }
  return absl::CancelledError("the look was given up");
}

}  // namespace gpuform::agent
