// The running systemd, through systemctl.
#pragma once

#include <chrono>
#include <map>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform {

bool SystemdIsRunning();

// Letters, digits and what systemd allows, so never an option or a path.
bool IsUnitName(const std::string& name);

struct UnitState {
  // Such as "active", "activating" and "failed"; and "running" or "auto-restart".
  std::string active;
  std::string sub;
  // How it last ended: "success", "exit-code".
  std::string result;
  uint32_t main_pid = 0;
  uint32_t restarts = 0;
  bool needs_reload = false;
  // Stands for one run of it.
  std::string invocation;
  // systemd is about to start or stop it.
  bool has_job = false;
  bool oneshot = false;
};

StatusOr<UnitState> AskUnitState(const std::string& unit);

StatusOr<std::string> Systemctl(const Strings& arguments,
                                std::chrono::seconds deadline = std::chrono::seconds(30));

}  // namespace gpuform
