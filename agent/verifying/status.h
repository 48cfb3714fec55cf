// The one judgement of whether a node has drifted: `status` and the drift watch both ask here.
#pragma once

#include <functional>

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

struct StatusOptions {
  enum class Reach {
    // Compares files, and runs nothing. Only its drift findings count.
    kFiles,
    // Sends no smoke request, since one can be the end of a service whose stack has drifted.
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
};

// `then` gets what the report was made from. It is not called if the node could not be judged.
v1::Report CheckNode(
    const Layout& layout, const StatusOptions& options,
    const std::function<void(const Records&, const NodePlan&, const v1::Report&)>& then = nullptr);

// Like ReportOrFailure for a call that only reads. It finds the GPUs for `body`, and adds to the
// report what kind of node this is and how its last change ended.
v1::Report ReportOnNode(
    const Layout& layout,
    const std::function<StatusOr<v1::Report>(Records&, const probe::Gpus&)>& body);

}  // namespace gpuform::agent
