// Queries and controls the running systemd, through systemctl and journalctl.
#pragma once

#include <chrono>
#include <map>
#include <string>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

bool SystemdIsRunning();

// Whether the name has only the characters that systemd allows. Such a name cannot be taken for an
// option or a path.
bool IsUnitName(const std::string& name);

// Whether the name ends in a unit type, such as .service or .socket.
bool HasUnitType(const std::string& name);

// The link that systemd keeps while the unit runs, whose target is the id of that run. `root` is
// Layout::root.
std::string InvocationLink(const std::string& root, const std::string& unit);

// What `systemctl show` says about a unit.
struct UnitState {
  // ActiveState and SubState, such as "active" and "running", or "activating" and "auto-restart".
  std::string active;
  std::string sub;
  // How it last ended, such as "success" or "exit-code".
  std::string result;
  uint32_t main_pid = 0;
  uint32_t restarts = 0;
  // Its files have changed since systemd read them.
  bool needs_reload = false;
  // InvocationID, which is different for each run of the unit.
  std::string invocation;
  // systemd is about to start or stop it.
  bool has_job = false;
  bool oneshot = false;
  // How long it has been active.
  std::chrono::microseconds age{0};
  // The sockets, timers and paths that start it.
  Strings triggers;
  // It could not be started again after a stop: it is transient, is a oneshot job in mid-run, or
  // refuses a manual start.
  bool cannot_restart = false;

  // Whether it became active after that time of the wall clock.
  bool StartedAfter(const timespec& time) const;
  // It is up, or on its way up or down.
  bool Runs() const { return !active.empty() && active != "inactive" && active != "failed"; }
};

// A unit that does not exist is reported as inactive, and is no error.
StatusOr<UnitState> QueryUnitState(const std::string& unit);

// The units that systemd stops when it stops `unit`, of any kind, whether they run or not.
Strings UnitsStoppedWith(const std::string& unit);

// The longest time between the unit's last three automatic restarts. Zero if the journal has fewer
// than two.
std::chrono::seconds RestartInterval(const std::string& unit);

// Runs systemctl and returns its output. An exit status other than 0 is an error.
StatusOr<std::string> Systemctl(const Strings& arguments,
                                std::chrono::seconds deadline = std::chrono::seconds(30));

}  // namespace gpuform::agent
