// Waits only so long for a call into a driver, which cannot be cancelled and may never return.
#pragma once

#include <chrono>
#include <future>
#include <optional>
#include <thread>

namespace gpuform::agent {

// Runs `call` on a thread of its own. Unset if it has not returned by the deadline. That thread is
// then left behind, so `call` must own all that it uses.
template <typename Call>
auto WithinDeadline(std::chrono::seconds deadline, Call call) -> std::optional<decltype(call())> {
  std::packaged_task<decltype(call())()> task(std::move(call));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  if (result.wait_for(deadline) != std::future_status::ready) return std::nullopt;
  return result.get();
}

}  // namespace gpuform::agent
