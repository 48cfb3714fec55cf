// Reduces a node's state to what the dashboard's grid, the metrics and the alerts need.
#pragma once

#include "controller/watch/fleet_source.h"
#include "controller/watch/gpu_summary.h"

namespace gpuform::controller {

// The values of AlertCondition::kind. They are stored, and sent to the webhook, so they never
// change.
inline constexpr char kDriftAlert[] = "drift";
inline constexpr char kRepairAlert[] = "repair";
inline constexpr char kFailedAlert[] = "failed";
inline constexpr char kSilentAlert[] = "silent";

// One reason to alert about one host.
struct AlertCondition {
  // Hosts whose conditions have the same key share one alert.
  std::string Key() const { return Join(Strings{kind, id, subject, summary}, "\n"); }

  std::string kind;
  // The id of a finding or a check. May be empty, like the next three.
  std::string id;
  std::string subject;
  std::string summary;
  // What it means on this host.
  std::string detail;
  // Otherwise it is a warning.
  bool is_error = true;
};

// Cuts valid UTF-8 to at most `bytes` bytes, between characters, and marks the cut with "...".
std::string TruncateUtf8(size_t bytes, const std::string& text);

struct HostAssessment {
  // Takes everything but the overview's times from `state`. It keeps only a bounded amount, however
  // much the node sends.
  void Update(const v1::NodeState& state);

  HostOverview overview;
  // The rest is from the node's last message, even while it is unreachable.
  std::vector<AlertCondition> conditions;
  // The node was fully examined, and not in the middle of a change. Only then does a condition's
  // absence mean that it is resolved.
  bool settled = false;
  // The node's watch is impaired, so it may notice drift late.
  bool watches_late = false;
  GpuSummary gpus;
};

}  // namespace gpuform::controller
