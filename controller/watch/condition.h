// A node's state, reduced to what the dashboard's grid, the metrics and the alerts need.
#pragma once

#include "controller/watch/fleet_source.h"

namespace gpuform::controller {

inline constexpr char kDriftTrouble[] = "drift";
inline constexpr char kRepairTrouble[] = "repair";
inline constexpr char kFailedTrouble[] = "failed";
inline constexpr char kSilentTrouble[] = "silent";

// One reason for an alert. Hosts have the same one if all but `detail` and `is_error` agree.
struct Trouble {
  std::string Key() const { return Join(Strings{kind, id, subject, summary}, "\n"); }

  std::string kind;
  std::string id;
  std::string subject;
  std::string summary;
  // What it means on this host.
  std::string detail;
  bool is_error = true;
};

// `text` is valid UTF-8, and so is what is left of it.
std::string CutTo(size_t bytes, const std::string& text);

struct HostCondition {
  // Takes all but the times from `state`.
  void Read(const v1::NodeState& state);

  HostStanding standing;
  // These are as it last told them.
  std::vector<Trouble> troubles;
  // It was not in the middle of a change, so what `troubles` lacks is gone.
  bool settled = false;
  bool watches_late = false;
};

}  // namespace gpuform::controller
