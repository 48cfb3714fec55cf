#include "controller/watch/streams.h"

#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "common/catalogue.h"
#include "controller/transport/watch_calls.h"
#include "controller/watch/dialer.h"

namespace gpuform::controller {
namespace {

using Clock = Dialer::Clock;
using std::chrono::milliseconds;

constexpr int kMissedHeartbeats = 3;
// An agent may have to examine its node before it can send the first state.
constexpr int kHeartbeatsForFirstState = 12;
constexpr milliseconds kFirstPause{1000};
// Servers lock an account or ban an address that keeps failing to log in.
constexpr std::chrono::minutes kPauseAfterRefusedLogin{20};
constexpr milliseconds kTick{200};

// One thread serves all the streams, through gRPC's asynchronous calls, so that a large fleet does
// not cost a thread for each host.
class StreamLoop final : public Streams {
 public:
  StreamLoop(const std::vector<Host>& hosts, Fleet::Connector connect,
             std::function<void(const Update&)> on_update, std::function<void(size_t)> on_heartbeat,
             const StreamOptions& options)
      : options_(options),
        on_update_(std::move(on_update)),
        on_heartbeat_(std::move(on_heartbeat)),
        dialer_(hosts, std::move(connect), options.at_once, [this] { calls_.Wake(); }),
        thread_([this, count = hosts.size()] { Run(count); }) {}

  ~StreamLoop() override {
    stopping_ = true;
    calls_.Wake();
    thread_.join();
  }

  void Change(HostChanges changes) override {
    const std::lock_guard lock(changes_mutex_);
    changes_.push_back(std::move(changes));
  }

 private:
  struct HostStream {
    // Set while the host has an open call.
    std::unique_ptr<AgentClient> agent;
    Clock::time_point opened_at;
    Clock::time_point renew_at;
    // Until the host counts as silent. This is a count and not a deadline, so that a controller
    // that was itself suspended does not blame its hosts.
    int64_t seconds_left = 0;
    // This side has cancelled the call: to renew the connection, because the host was removed,
    // or else because of silence.
    bool cancelled = false;
    bool renewing = false;
    bool removed = false;
    // Failures in a row. Each doubles the pause before the next attempt.
    int failures = 0;
    size_t last_update_hash = 0;
  };

  void Run(size_t first_hosts) {
    Clock::time_point counted_at = Clock::now();
    for (size_t host = 0; host < first_hosts; ++host) Begin(host);
    while (!stopping_) {
      for (Dialer::Attempt& attempt : dialer_.Advance(Clock::now())) OnDialed(attempt);
      if (const auto event = calls_.Next(kTick)) OnCallEvent(*event);
      if (const Clock::time_point now = Clock::now(); now - counted_at >= std::chrono::seconds(1)) {
        counted_at = now;
        ApplyChanges();
        for (auto& [host, stream] : streams_) CheckDeadlines(host, stream, now);
      }
    }
  }

  void Begin(size_t host) {
    streams_.try_emplace(host);
    dialer_.Schedule(host, Clock::now());
  }

  void ApplyChanges() {
    const std::lock_guard lock(changes_mutex_);
    for (HostChanges& changes : std::exchange(changes_, {})) {
      for (const size_t host : changes.removed) Remove(host);
      for (auto& [id, host] : changes.added) {
        dialer_.Add(id, std::move(host));
        Begin(id);
      }
    }
  }

  // An open call needs its connection until it has ended, and this is then called again.
  void Remove(size_t host, bool call_ended = false) {
    HostStream& stream = streams_.at(host);
    if (stream.agent && !call_ended) {
      stream.removed = stream.cancelled = true;
      return calls_.Cancel(host);
    }
    dialer_.Remove(host, std::move(stream.agent));
    streams_.erase(host);
  }

  void OnDialed(Dialer::Attempt& attempt) {
    if (!attempt.agent.ok()) {
      Publish(attempt.host, attempt.agent.status());
      const std::string id = IdOf(attempt.agent.status());
      if (id != FindingId::kSshLogin && id != FindingId::kSshSudo)
        return ScheduleRetry(attempt.host);
      return dialer_.Schedule(attempt.host, Clock::now() + Jittered(kPauseAfterRefusedLogin));
    }
    HostStream& stream = streams_[attempt.host];
    stream.agent = *std::move(attempt.agent);
    stream.opened_at = Clock::now();
    stream.renew_at = stream.agent->over_tls() ? stream.opened_at + Jittered(options_.lifetime)
                                               : Clock::time_point::max();
    stream.seconds_left = kHeartbeatsForFirstState * options_.heartbeat.count();
    stream.cancelled = stream.renewing = false;
    calls_.Open(attempt.host, *stream.agent, options_.heartbeat);
  }

  void OnCallEvent(const WatchCalls::Event& event) {
    HostStream& stream = streams_[event.id];
    if (event.kind != WatchCalls::Event::kEnd) {
      if (stream.cancelled) return;
      stream.seconds_left = kMissedHeartbeats * options_.heartbeat.count();
      const bool published =
          event.kind == WatchCalls::Event::kState && Publish(event.id, event.state);
      if (!published && on_heartbeat_) on_heartbeat_(event.id);
      return;
    }
    if (stream.removed) return Remove(event.id, true);
    if (stream.renewing) return dialer_.Schedule(event.id, Clock::now(), std::move(stream.agent));
    if (!stream.cancelled) Publish(event.id, event.state);
    // An agent that keeps dying just after it answers gets the longer pauses too.
    if (Clock::now() - stream.opened_at > options_.heartbeat) stream.failures = 0;
    ScheduleRetry(event.id);
  }

  void CheckDeadlines(size_t host, HostStream& stream, Clock::time_point now) {
    if (!stream.agent || stream.cancelled) return;
    const bool silent = --stream.seconds_left < 0;
    if (!silent && now < stream.renew_at) return;
    stream.cancelled = true;
    stream.renewing = !silent;
    calls_.Cancel(host);
    if (!silent) return;
    Publish(host, Status(Unavailable("the agent has missed {} heartbeats", kMissedHeartbeats)
                             .Id(FindingId::kNodeUnreachable)
                             .Fix("Check the host, its network, and that its agent is not hung.")));
  }

  void ScheduleRetry(size_t host) {
    HostStream& stream = streams_[host];
    const milliseconds pause = std::min<milliseconds>(kFirstPause * (1 << stream.failures),
                                                      kMissedHeartbeats * options_.heartbeat);
    stream.failures = std::min(stream.failures + 1, 16);
    dialer_.Schedule(host, Clock::now() + Jittered(pause), std::move(stream.agent));
  }

  // Passes the state on unless it repeats the host's last one, and returns whether it did.
  bool Publish(size_t host, const StatusOr<v1::NodeState>& state) {
    const size_t hash = std::hash<std::string>()(state.ok() ? state->SerializeAsString()
                                                            : MessageOf(state.status()));
    if (std::exchange(streams_[host].last_update_hash, hash) == hash) return false;
    on_update_({host, state});
    return true;
  }

  // A random time from half of `limit` to all of it, so that hosts that were lost together do not
  // all reconnect together.
  milliseconds Jittered(milliseconds limit) {
    return milliseconds(std::uniform_int_distribution(limit.count() / 2, limit.count())(random_));
  }

  const StreamOptions options_;
  const std::function<void(const Update&)> on_update_;
  const std::function<void(size_t)> on_heartbeat_;
  std::minstd_rand random_{std::random_device()()};
  std::mutex changes_mutex_;
  std::vector<HostChanges> changes_;
  // In this order, each is destroyed before what it uses.
  std::map<size_t, HostStream> streams_;
  WatchCalls calls_;
  Dialer dialer_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace

StatusOr<std::unique_ptr<Streams>> Streams::Start(const std::vector<Host>& hosts,
                                                  Fleet::Connector connect,
                                                  std::function<void(const Update&)> on_update,
                                                  std::function<void(size_t)> on_heartbeat,
                                                  const StreamOptions& options) {
  return std::make_unique<StreamLoop>(hosts, std::move(connect), std::move(on_update),
                                      std::move(on_heartbeat), options);
}

}  // namespace gpuform::controller
