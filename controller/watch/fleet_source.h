// The interface through which the dashboard reads what `gpuform serve` knows of the fleet.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/report/host_versions.h"
#include "controller/playbook/inventory.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::controller {

// What the dashboard's grid and table show of one host. Times are in milliseconds since 1970.
struct HostOverview {
  // UNREACHABLE while it does not answer, and STATE_UNSPECIFIED before the first try has ended.
  v1::Report::State state = v1::Report::STATE_UNSPECIFIED;
  // When it entered that state.
  int64_t since = 0;
  // When it last sent a message or a heartbeat. 0 if it never has.
  int64_t heard_at = 0;
  // In a line: why it is not verified. Empty if it is.
  std::string why;
  // The rest is from its last message, even while it is unreachable.
  std::string playbook;
  uint32_t generation = 0;
  uint32_t drifts = 0;
  // A drift breaks something.
  bool breaks = false;
  // A hold suspends automatic repair.
  bool held = false;
  HostVersions versions;
};

// One line of history.
struct HostEvent {
  int64_t at = 0;
  std::string host;
  // A DriftEvent's kind in lower case, "unreachable", "reachable", or "change" for a command's.
  std::string kind;
  std::string summary;
};

// Safe to use from many threads.
class FleetSource {
 public:
  virtual ~FleetSource() = default;

  // Grows whenever a host's overview or state changes, but not for a heartbeat.
  virtual uint64_t Version() const = 0;
  // In the inventory's order. `visit` must not call this object.
  virtual void ForEachHost(
      const std::function<void(const Host&, const HostOverview&)>& visit) const = 0;
  // The host's last message. Unset if it has never answered, or is not in the inventory.
  virtual std::optional<v1::NodeState> StateOf(const std::string& host) const = 0;
  // Newest first. An empty `host` means all.
  virtual std::vector<HostEvent> History(const std::string& host, size_t limit) const = 0;
  // The `rollout` of `gpuform rollout status --json`, as text: "null" if there has been none.
  virtual std::string RolloutJson() const = 0;
  // In Prometheus's text format.
  virtual std::string Metrics() const = 0;
};

}  // namespace gpuform::controller
