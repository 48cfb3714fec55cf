// A node's state as JSON, for `gpuform drift --json` and the dashboard alike.
#pragma once

#include "common/report/reports.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

// A host of `gpuform status --json`, with its drifts, events, policy, hold and GPUs.
Json DriftJson(const std::string& host, const v1::NodeState& state);

// A timestamp, from milliseconds since 1970. Null for 0.
Json TimeJson(int64_t milliseconds);

}  // namespace gpuform::controller
