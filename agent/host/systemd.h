// The running systemd, through systemctl.
#pragma once

#include <chrono>
#include <map>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

bool SystemdIsRunning();

// Letters, digits and what systemd allows, so never an option or a path.
bool IsUnitName(const std::string& name);

// Whether it ends as the name of a service, a target, a socket or another kind of unit does.
bool HasUnitType(const std::string& name);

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
  // How long it has been active.
  std::chrono::microseconds age{0};
  // The sockets, timers and paths that start it.
  Strings triggers;
  // A stop would end it for good: it is a scope, a transient unit or a job that is half done, or it
  // refuses to be started.
  bool cannot_restart = false;

  // Whether it has become active since then, by the wall clock.
  bool StartedAfter(const timespec& time) const;
  // It is up, or on its way up or down.
  bool Runs() const { return !active.empty() && active != "inactive" && active != "failed"; }
};

StatusOr<UnitState> AskUnitState(const std::string& unit);

// The units that systemd stops when it stops `unit`, of any kind, whether they run or not.
Strings UnitsStoppedWith(const std::string& unit);

// The longest time between its last three automatic restarts, by the journal. Zero if that does not
// have two of them.
std::chrono::seconds RestartInterval(const std::string& unit);

StatusOr<std::string> Systemctl(const Strings& arguments,
                                std::chrono::seconds deadline = std::chrono::seconds(30));

}  // namespace gpuform::agent
