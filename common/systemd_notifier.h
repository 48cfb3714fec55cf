// Reports a daemon's state to systemd. It implements sd_notify, because libsystemd has no static
// build. It does nothing when systemd did not start the process. Use it from one thread.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "common/file.h"

namespace gpuform {

class SystemdNotifier {
 public:
  SystemdNotifier();

  // Extends the unit's start timeout to `time` from now, before slow work at start-up.
  void ExtendStartTimeout(std::chrono::microseconds time) const;
  void Ready() const { Send("READY=1"); }
  // After this systemd expects no more watchdog pings.
  void Stopping() const { Send("STOPPING=1"); }

  // How often to call PingWatchdog. Zero if the unit has no watchdog.
  std::chrono::milliseconds watchdog_interval() const { return watchdog_interval_; }
  // Tells the watchdog that the daemon is alive. Calls that come too soon send nothing.
  void PingWatchdog();

 private:
  void Send(std::string_view state) const;

  std::string path_;
  // Opened by the constructor, since a daemon may run out of descriptors later.
  Fd socket_;
  std::chrono::milliseconds watchdog_interval_{0};
  std::chrono::steady_clock::time_point next_ping_;
};

}  // namespace gpuform
