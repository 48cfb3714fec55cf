#include "agent/host/package_manager.h"

#include <thread>
#include <utility>

#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {

int PackageManager::AwaitLock(std::chrono::seconds timeout,
                              const std::function<void(int)>& on_holder) const {
  constexpr std::chrono::milliseconds kPoll{200};
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (int announced = 0;; std::this_thread::sleep_for(kPoll)) {
    const int holder = LockHolder();
    if (holder == 0 || std::chrono::steady_clock::now() >= deadline) return holder;
    if (std::exchange(announced, holder) != holder) on_holder(holder);
  }
}

std::unique_ptr<PackageManager> PackageManager::Detect(const Layout& layout) {
  if (Exists(layout.root + "/var/lib/dpkg/status") && FindProgram("apt-get").ok())
    return MakeAptManager(layout);
  if (layout.root.empty() && FindProgram("dnf").ok()) return MakeDnfManager();
  return nullptr;
}

}  // namespace gpuform::agent
