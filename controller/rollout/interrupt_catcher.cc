#include "controller/rollout/interrupt_catcher.h"

#include <atomic>

namespace gpuform::controller {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

InterruptCatcher::InterruptCatcher() {
  struct sigaction catcher{};
  catcher.sa_handler = [](int) { interrupted = true; };
  catcher.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (auto& [signal, old] : old_actions_) {
    sigaction(signal, nullptr, &old);
    const bool under_nohup = signal == SIGHUP && old.sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(signal, &catcher, nullptr);
  }
}

InterruptCatcher::~InterruptCatcher() {
  for (const auto& [signal, old] : old_actions_) sigaction(signal, &old, nullptr);
}

bool InterruptCatcher::TakeInterrupt() { return interrupted.exchange(false); }

}  // namespace gpuform::controller
