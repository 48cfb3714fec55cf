// How a call gets at the node's records: to read them while no change runs, or to change the node
// under its lock.
#pragma once

#include <functional>

#include "agent/host/layout.h"
#include "agent/host/node_lock.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// Loads the records for a call that only reads. Fails with node.busy while a change runs, and with
// change.interrupted if one has left its journal behind.
Status ReadRecordsWhenIdle(const Layout& layout, Records& records);

// Takes the node's lock for `holder`, which names who is doing what, and loads the records. Fails
// as ReadRecordsWhenIdle does.
StatusOr<NodeLock> LockNode(const Layout& layout, const std::string& holder, Records& records);

// The error for a journal that no running change owns: node.busy while it awaits a reboot, and
// otherwise change.interrupted.
Error UnfinishedChangeError(const Layout& layout, const stored::Journal& journal);

// Runs `body`, which loads the records, and returns its report with the generation and the playbook
// set. If it fails, the report has that error as a finding, and the outcome `on_error`.
v1::Report ReportOrFailure(v1::Report::Outcome on_error,
                           const std::function<StatusOr<v1::Report>(Records&)>& body);

// Names the active generation and its playbook in the report.
void SetGenerationAndPlaybook(const Records& records, v1::Report& report);

// The report of a call that has changed nothing live and verified nothing.
v1::Report UnchangedReport();

}  // namespace gpuform::agent
