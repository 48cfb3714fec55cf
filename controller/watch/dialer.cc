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

  const Fleet::Connector connect;
  std::function<void()> wake;
  std::mutex mutex;
  std::vector<Attempt> ended;
};

Dialer::Dialer(std::vector<Host> hosts, Fleet::Connector connect, size_t at_once,
               std::function<void()> wake)
    : shared_(new Shared{std::move(connect), std::move(wake)}), at_once_(at_once) {
  for (size_t id = 0; id < hosts.size(); ++id) Add(id, std::move(hosts[id]));
}

Dialer::~Dialer() {
  const std::lock_guard lock(shared_->mutex);
  shared_->wake = nullptr;
}

void Dialer::Add(size_t id, Host host) { targets_[id].host = std::move(host); }

void Dialer::Remove(size_t id, std::unique_ptr<AgentClient> old) {
  Target& target = targets_.at(id);
  for (Queue& queue : queues_) queue.waiting.erase({target.due_at, id});
  unwanted_.push_back(old ? std::move(old) : std::move(target.old));
  targets_.erase(id);
}

void Dialer::Schedule(size_t host, Clock::time_point when, std::unique_ptr<AgentClient> old) {
  Target& target = targets_.at(host);
  target.old = std::move(old);
  target.due_at = when;
  queues_[target.slow ? 1 : 0].waiting.emplace(when, host);
}

std::vector<Dialer::Attempt> Dialer::Advance(Clock::time_point now) {
  std::vector<Attempt> ended;
  {
    const std::lock_guard lock(shared_->mutex);
    ended.swap(shared_->ended);
  }
  for (Attempt& attempt : ended) {
    Queue& queue = queues_[queues_[1].running.contains(attempt.host) ? 1 : 0];
    const auto began = queue.running.extract(attempt.host).mapped();
    const auto target = targets_.find(attempt.host);
    if (target == targets_.end()) {
      if (attempt.agent.ok()) unwanted_.push_back(*std::move(attempt.agent));
      continue;
    }
    target->second.slow = !attempt.agent.ok() && now - began > kSlowAttempt;
    if (!attempt.agent.ok()) continue;
    connected_at_ = now;
    connecting_took_ = now - began;
  }
  std::erase_if(ended, [&](const Attempt& attempt) { return !targets_.contains(attempt.host); });
  CloseUnwanted();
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
  Target& target = targets_.at(host);
  try {
    std::thread([shared = shared_, host, settings = target.host,
                 old = std::move(target.old)]() mutable {
      old.reset();
      shared->End({host, shared->connect(settings)});
    }).detach();
  } catch (const std::system_error& error) {
    shared_->End({host, Status(Failed("this controller cannot start a thread: {}", error.what()))});
  }
}

void Dialer::CloseUnwanted() {
  if (unwanted_.empty()) return;
  try {
    std::thread([agents = std::exchange(unwanted_, {})]() mutable { agents.clear(); }).detach();
  } catch (const std::system_error&) {
    // The connections have been closed on this thread instead.
  }
}

}  // namespace gpuform::controller
