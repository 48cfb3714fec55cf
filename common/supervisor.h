// Tells systemd how a daemon is doing: sd_notify, without libsystemd, which has no static build.
// With no systemd to listen it does nothing. Use it from one thread.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "common/file.h"

namespace gpuform {

class Supervisor {
 public:
  Supervisor();

  // Keeps systemd from giving up on a start that has long work to do.
  void AskForTime(std::chrono::microseconds time) const;
  void Ready() const { Send("READY=1"); }
  // After this no beat is expected.
  void Stopping() const { Send("STOPPING=1"); }

  // How often to call Beat. Zero if the unit has no watchdog.
  std::chrono::milliseconds beat_interval() const { return beat_interval_; }
  // Says that the daemon works. Calling it more often than needed costs nothing.
  void Beat();

 private:
  void Send(std::string_view state) const;

  std::string path_;
  // Made at once, since a daemon may run out of descriptors later.
  Fd socket_;
  std::chrono::milliseconds beat_interval_{0};
  std::chrono::steady_clock::time_point next_beat_;
};

}  // namespace gpuform
