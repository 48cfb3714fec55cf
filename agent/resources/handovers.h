// Predicts handovers: the sonames that the loader will resolve to another file after a change.
#pragma once

#include "agent/resources/node_plan.h"

namespace gpuform::agent {

// The sonames whose file will differ once the path steps are taken and ldconfig has run.
std::vector<v1::Handover> PredictHandovers(const NodePlan& plan);

}  // namespace gpuform::agent
