// Decides whether a node still matches its active stack, for `status` and the drift watch alike.
#pragma once

#include <functional>

#include "agent/inspect/gpus.h"
#include "agent/resources/node_plan.h"

namespace gpuform::agent {

struct StatusOptions {
  // How much of the node is checked.
  enum class Reach {
    // Compares files, and runs nothing. Only its drift findings count.
    kFiles,
    // Sends no smoke request, since one can crash a service whose stack has drifted.
    kUnattended,
    kAll,
  };
  Reach reach = Reach::kAll;
  // Hash every file, and reuse no evidence.
  bool anew = false;
  // Send the smoke requests even to services that have answered them.
  bool smoke = false;
  // Also count as drift what others have done to the driver, the loader and the units.
  bool outside = true;
  // Also judge the GPUs' health, and do so by how they were before this reservation's change.
  bool gpus = true;
  std::string since_reservation;
};

// Checks the node, and saves the evidence. It takes no lock, and reports the node as busy while a
// change runs. `on_checked` gets what the report was made from, unless the check could not be made.
v1::Report CheckNode(const Layout& layout, const StatusOptions& options,
                     const std::function<void(const Records&, const NodePlan&, const v1::Report&)>&
                         on_checked = nullptr);

// Like ReportOrFailure for a call that only reads. It finds the GPUs for `body`, and adds to the
// report what kind of node this is and how its last change ended.
v1::Report ReportOnNode(
    const Layout& layout,
    const std::function<StatusOr<v1::Report>(Records&, const probe::Gpus&)>& body,
    const GpuQuery& query = {});

}  // namespace gpuform::agent
