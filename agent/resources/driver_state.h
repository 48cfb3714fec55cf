// What a plan has decided about the driver.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// Whether the stack takes its driver from the node's packages, or has it reloaded as it is found.
inline bool ManagesDriver(const v1::Stack& stack) {
  return stack.has_driver() && stack.driver().source() == v1::Driver::PACKAGES;
}

struct DriverState {
  bool Reloads() const { return change && change->reloads(); }
  // Whether the driver that the node has now says nothing about the new stack.
  bool IsReplaced() const { return change && (change->reloads() || change->installs()); }
  // Whether the node has no driver's libraries until the switch.
  bool IsFirst() const { return change && IsReplaced() && change->from().version().empty(); }

  // Unset if the driver needs no step. Its blobs are named only once the change is staged.
  std::optional<stored::DriverSwitch> change;
  // The packages to download, each with its version.
  std::map<std::string, std::string> to_fetch;
  // The modules must be compiled, or the packages have never been installed here.
  bool needs_rehearsal = false;
  // How long the switch may wait for the package manager's lock.
  std::chrono::seconds package_wait{0};
  v1::Plan::Reboot reboot = v1::Plan::NEVER;
  // The units that use the GPUs of a node without a playbook, which its repair restarts.
  Strings other_units;
};

}  // namespace gpuform::agent
