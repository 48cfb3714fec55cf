// While one lives, the first signal that would end the process is only noted. A second one ends the
// process.
#pragma once

#include <csignal>
#include <map>

namespace gpuform::controller {

class InterruptCatcher {
 public:
  InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  // Whether such a signal has come since the last call.
  static bool TakeInterrupt();

 private:
  std::map<int, struct sigaction> old_actions_ = {{SIGINT, {}}, {SIGTERM, {}}, {SIGHUP, {}}};
};

}  // namespace gpuform::controller
