// The parts of a change that the package manager makes. They cannot be undone, so they stand before
// and after the transaction, and what follows them is planned again from what they left.
#pragma once

#include "agent/resources/node_plan.h"
#include "agent/state/store.h"

namespace gpuform::agent {

// The package phases of one change. The caller holds the node's lock, and the references must
// outlive this object.
class PackagePhases {
 public:
  PackagePhases(Store& store, Layout layout, probe::Gpus gpus, const v1::ApplyRequest& request,
                const std::string& actor, const ProgressCallback& progress)
      : store_(store),
        layout_(std::move(layout)),
        gpus_(std::move(gpus)),
        request_(request),
        actor_(actor),
        progress_(progress) {}

  // Installs the plan's packages, and returns the plan for the rest. Refuses if that would restart
  // or lose more than `agreed` said.
  StatusOr<NodePlan> InstallAndReplan(const NodePlan& agreed, const Records& records);
  // After the commit: removes packages, loads `records` anew, and plans the active stack again.
  StatusOr<NodePlan> RemoveAndReplan(const std::vector<SimulatedOrder>& removals, Records& records);

  // Adds the installs to the change's report, and a warning if it has failed and left them behind.
  void AddToReport(v1::Report& report) const;

  std::chrono::seconds LockTimeout() const {
    return std::chrono::seconds(request_.package_wait_seconds());
  }

 private:
  // Runs the package manager under a journal of its own, so that an interrupted run is finished.
  Status RunOrders(const std::vector<SimulatedOrder>& orders);

  Store& store_;
  const Layout layout_;
  const probe::Gpus gpus_;
  const v1::ApplyRequest& request_;
  const std::string& actor_;
  const ProgressCallback& progress_;
  // The plan's lines for the installs.
  std::vector<v1::Change> lines_;
  // The packages that this change has installed so far.
  Strings installed_;
};

// Puts the lines of an earlier phase before the report's own.
void PrependChanges(std::vector<v1::Change> earlier, v1::Report& report);

}  // namespace gpuform::agent
