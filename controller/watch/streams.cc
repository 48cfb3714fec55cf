#include "controller/watch/streams.h"

#include <sys/resource.h>

#include <atomic>
#include <random>
#include <thread>

#include "controller/transport/watch_calls.h"
#include "controller/watch/dialer.h"

namespace gpuform::controller {
namespace {

using Clock = Dialer::Clock;
using std::chrono::milliseconds;

constexpr int kMissedHeartbeats = 3;
// An agent may have to examine its node before it can tell the first state.
constexpr int kHeartbeatsForFirstState = 12;
constexpr milliseconds kFirstPause{1000};
// Servers lock an account or ban an address that keeps failing to log in.
constexpr std::chrono::minutes kPauseAfterRefusedLogin{20};
constexpr milliseconds kTick{200};
constexpr rlim_t kSpareFiles = 128;

Status AllowFiles(size_t hosts) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < hosts + kSpareFiles) {
    return Refused("watching {} needs {} open files, and the limit is {}", Count(hosts, "host"),
                   hosts + kSpareFiles, limit.rlim_max)
        .Fix("Raise it with `ulimit -n`, or with LimitNOFILE in the unit.");
  }
  limit.rlim_cur = limit.rlim_max;
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) return SystemError("cannot allow more open files");
  return OkStatus();
}

class Loop final : public Streams {
 public:
  Loop(const std::vector<Host>& hosts, Fleet::Connector connect,
       std::function<void(const News&)> tell, std::function<void(size_t)> heartbeat,
       const StreamOptions& options)
      : options_(options),
        tell_(std::move(tell)),
        heartbeat_(std::move(heartbeat)),
        links_(hosts.size()),
        dialer_(hosts, std::move(connect), options.at_once, [this] { calls_.Wake(); }),
        thread_([this] { Run(); }) {}

  ~Loop() override {
    stopping_ = true;
    calls_.Wake();
    thread_.join();
  }

 private:
  struct Link {
    // Set while it has a call.
    std::unique_ptr<AgentClient> agent;
    Clock::time_point opened_at;
    Clock::time_point renew_at;
    // Counted down, so that a controller that was stopped or held up does not blame its hosts.
    int64_t seconds_left = 0;
    // The call has been ended from here.
    bool cancelled = false;
    bool renewing = false;
    int failures = 0;
    // The hash of the last news.
    size_t told = 0;
  };

  void Run() {
    Clock::time_point counted_at = Clock::now();
    for (size_t host = 0; host < links_.size(); ++host) dialer_.Schedule(host, counted_at);
    while (!stopping_) {
      for (Dialer::Attempt& attempt : dialer_.Advance()) Open(attempt);
      if (const auto event = calls_.Next(kTick)) Hear(*event);
      if (const Clock::time_point now = Clock::now(); now - counted_at >= std::chrono::seconds(1)) {
        counted_at = now;
        for (size_t host = 0; host < links_.size(); ++host) CountSecond(host, now);
      }
    }
  }

  void Open(Dialer::Attempt& attempt) {
    if (!attempt.agent.ok()) {
      Tell(attempt.host, attempt.agent.status());
      const std::string id = IdOf(attempt.agent.status());
      if (id != "ssh.login" && id != "ssh.sudo") return Retry(attempt.host);
      return dialer_.Schedule(attempt.host, Clock::now() + Jittered(kPauseAfterRefusedLogin));
    }
    Link& link = links_[attempt.host];
    link.agent = *std::move(attempt.agent);
    link.opened_at = Clock::now();
    link.renew_at = link.agent->over_tls() ? link.opened_at + Jittered(options_.lifetime)
                                           : Clock::time_point::max();
    link.seconds_left = kHeartbeatsForFirstState * options_.heartbeat.count();
    link.cancelled = link.renewing = false;
    calls_.Open(attempt.host, *link.agent, options_.heartbeat);
  }

  void Hear(const WatchCalls::Event& event) {
    Link& link = links_[event.id];
    if (event.kind != WatchCalls::Event::kEnd) {
      if (link.cancelled) return;
      link.seconds_left = kMissedHeartbeats * options_.heartbeat.count();
      const bool told = event.kind == WatchCalls::Event::kState && Tell(event.id, event.state);
      if (!told && heartbeat_) heartbeat_(event.id);
      return;
    }
    if (link.renewing) return dialer_.Schedule(event.id, Clock::now(), std::move(link.agent));
    if (!link.cancelled) Tell(event.id, event.state);
    // An agent that keeps dying just after it answers gets the longer pauses too.
    if (Clock::now() - link.opened_at > options_.heartbeat) link.failures = 0;
    Retry(event.id);
  }

  void CountSecond(size_t host, Clock::time_point now) {
    Link& link = links_[host];
    if (!link.agent || link.cancelled) return;
    const bool silent = --link.seconds_left < 0;
    if (!silent && now < link.renew_at) return;
    link.cancelled = true;
    link.renewing = !silent;
    calls_.Cancel(host);
    if (!silent) return;
    Tell(host, Status(Unavailable("the agent has missed {} heartbeats", kMissedHeartbeats)
                          .Id("node.unreachable")
                          .Fix("Check the host, its network, and that its agent is not hung.")));
  }

  void Retry(size_t host) {
    Link& link = links_[host];
    const milliseconds pause = std::min<milliseconds>(kFirstPause * (1 << link.failures),
                                                      kMissedHeartbeats * options_.heartbeat);
    link.failures = std::min(link.failures + 1, 16);
    dialer_.Schedule(host, Clock::now() + Jittered(pause), std::move(link.agent));
  }

  // Returns whether it was new.
  bool Tell(size_t host, const StatusOr<v1::NodeState>& state) {
    const size_t hash = std::hash<std::string>()(state.ok() ? state->SerializeAsString()
                                                            : MessageOf(state.status()));
    if (std::exchange(links_[host].told, hash) == hash) return false;
    tell_({host, state});
    return true;
  }

  // From half of it to all, so that hosts that were lost together do not return together.
  milliseconds Jittered(milliseconds most) {
    return milliseconds(std::uniform_int_distribution(most.count() / 2, most.count())(random_));
  }

  const StreamOptions options_;
  const std::function<void(const News&)> tell_;
  const std::function<void(size_t)> heartbeat_;
  std::minstd_rand random_{std::random_device()()};
  // In this order, each goes before what it uses.
  std::vector<Link> links_;
  WatchCalls calls_;
  Dialer dialer_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace

StatusOr<std::unique_ptr<Streams>> Streams::Start(const std::vector<Host>& hosts,
                                                  Fleet::Connector connect,
                                                  std::function<void(const News&)> tell,
                                                  std::function<void(size_t)> heartbeat,
                                                  const StreamOptions& options) {
  RETURN_IF_ERROR(AllowFiles(hosts.size()));
  return std::make_unique<Loop>(hosts, std::move(connect), std::move(tell), std::move(heartbeat),
                                options);
}

}  // namespace gpuform::controller
