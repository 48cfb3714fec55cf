#include "agent/drift/node_state.h"

#include "agent/drift/drift_history.h"
#include "agent/drift/job_process.h"
#include "agent/host/node_lock.h"
#include "common/sha256.h"
#include "common/text.h"

namespace gpuform::agent {

void AddDriftHistory(const StatusOr<DriftHistory>& history, v1::NodeState& state) {
  if (!history.ok()) {
    state.set_repair_trouble(
        Printable("no drift is recorded or repaired: " + MessageOf(history.status())));
    return;
  }
  *state.mutable_events() = history->events();
  if (IsHeld(*history, WallClock())) *state.mutable_hold() = history->hold();
  if (state.policy().repair() && !history->trouble().empty())
    state.set_repair_trouble(history->trouble());
}

std::string DigestOfState(v1::NodeState state) {
  for (v1::Check& check : *state.mutable_report()->mutable_checks()) {
    check.clear_checked_at();
    check.clear_cached();
    if (check.result() == v1::Check::PASS) check.clear_evidence();
  }
  return Sha256Of(state.SerializeAsString());
}

std::string DaemonLockFile(const Layout& layout) { return layout.root + "/run/gpuform-agent.lock"; }

std::string MissingDaemonWarning(const Layout& layout, const v1::Report& report) {
  const bool is_managed = report.generation() != 0;
  if (!is_managed || !NodeLock::CheckFree(DaemonLockFile(layout)).ok()) return "";
  return "no daemon runs, so drift is seen only when a command asks for it, and is not repaired";
}

StatusOr<v1::NodeState> ScanNodeInChild(const Layout& layout, const watch::Job& job,
                                        const std::function<bool()>& is_cancelled) {
  JobProcess process(job);
  while (!is_cancelled()) {
    auto answer = process.Collect(100);
    if (!answer) continue;
    RETURN_IF_ERROR(answer->status());
    v1::NodeState state = std::move(*(*answer)->mutable_state());
    AddDriftHistory(ReadDriftHistory(layout), state);
    return state;
  }
  return absl::CancelledError("the scan was cancelled");
}

}  // namespace gpuform::agent
