#include "controller/watch/dialer.h"

#include <mutex>
#include <thread>

namespace gpuform::controller {
namespace {

// An attempt that takes longer is probably waiting for a dead host.
constexpr std::chrono::seconds kSlowAttempt{1};
// For this long, a successful attempt shows how fast live hosts can be connected.
constexpr std::chrono::minutes kPaceHolds{1};
constexpr size_t kMaxThreadsPerQueue = 400;

}  // namespace

struct Dialer::Shared {
  void End(Attempt attempt) {
    const std::lock_guard lock(mutex);
    if (!wake) return;
    ended.push_back(std::move(attempt));
    wake();
  }

  const std::vector<Host> hosts;
  const Fleet::Connector connect;
  std::function<void()> wake;
  std::mutex mutex;
  std::vector<Attempt> ended;
};

Dialer::Dialer(std::vector<Host> hosts, Fleet::Connector connect, size_t at_once,
               std::function<void()> wake)
    : shared_(new Shared{std::move(hosts), std::move(connect), std::move(wake)}),
      at_once_(at_once),
      slow_(shared_->hosts.size()),
      old_(shared_->hosts.size()) {}

Dialer::~Dialer() {
  const std::lock_guard lock(shared_->mutex);
  shared_->wake = nullptr;
}

void Dialer::Schedule(size_t host, Clock::time_point when, std::unique_ptr<AgentClient> old) {
  old_[host] = std::move(old);
  queues_[slow_[host] ? 1 : 0].waiting.emplace(when, host);
}

std::vector<Dialer::Attempt> Dialer::Advance(Clock::time_point now) {
  std::vector<Attempt> ended;
  {
    const std::lock_guard lock(shared_->mutex);
    ended.swap(shared_->ended);
  }
  for (const Attempt& attempt : ended) {
    const auto began = queues_[slow_[attempt.host] ? 1 : 0].running.extract(attempt.host).mapped();
    slow_[attempt.host] = !attempt.agent.ok() && now - began > kSlowAttempt;
    if (!attempt.agent.ok()) continue;
    connected_at_ = now;
    connecting_took_ = now - began;
  }
  for (Queue& queue : queues_) BeginDueAttempts(queue, now);
  return ended;
}

// If live hosts are slow too, the processor or the link is the limit. More attempts at once would
// then only make all of them miss their deadline.
Dialer::Clock::duration Dialer::Patience(Clock::time_point now) const {
  if (now - connected_at_ > kPaceHolds) return kSlowAttempt;
  return std::max<Clock::duration>(kSlowAttempt, 4 * connecting_took_);
}

void Dialer::BeginDueAttempts(Queue& queue, Clock::time_point now) {
  const auto is_due = [&] { return !queue.waiting.empty() && queue.waiting.begin()->first <= now; };
  if (!is_due()) return;
  const Clock::duration patience = Patience(now);
  size_t working = std::count_if(queue.running.begin(), queue.running.end(),
                                 [&](const auto& one) { return now - one.second <= patience; });
  for (; is_due() && working < at_once_ && queue.running.size() < kMaxThreadsPerQueue; ++working) {
    const size_t host = queue.waiting.extract(queue.waiting.begin()).value().second;
    queue.running[host] = now;
    BeginAttempt(host);
  }
}

void Dialer::BeginAttempt(size_t host) {
  try {
    std::thread([shared = shared_, host, old = std::move(old_[host])]() mutable {
      old.reset();
      shared->End({host, shared->connect(shared->hosts[host])});
    }).detach();
  } catch (const std::system_error& error) {
    shared_->End({host, Status(Failed("this controller cannot start a thread: {}", error.what()))});
  }
}

}  // namespace gpuform::controller
