// Keeps a running rollout's knowledge of which hosts serve fresh enough for its next decision.
//
// A budget that counts hosts that are down needs the health of them all. A fleet that can be asked
// in one round is asked before each drain. In a larger one that would cost the square of its size,
// so each host is asked once, and again only when it has sent news. Use it from one thread, except
// for OnNews.
#pragma once

#include <mutex>

#include "controller/rollout/health_poll.h"

namespace gpuform::controller {

class HealthTracker {
 public:
  // What another rollout is doing to one of this one's hosts.
  struct OtherUse {
    bool operator==(const OtherUse&) const = default;

    // It has drained the host, or keeps it from serving.
    bool out_of_service = false;
    // It is live, and the host is in a step or in its turn.
    bool under_way = false;
  };
  // By the host's index.
  using OtherUses = std::map<size_t, OtherUse>;
  using Clock = std::function<int64_t()>;

  // `scheduler` must be that of `schedule`, and both must outlive the tracker. `clock` gives
  // milliseconds.
  HealthTracker(Schedule& schedule, Scheduler& scheduler, HealthQuery query, Clock clock);

  // Whether `query` must see to it that OnNews is called for the host from then on.
  bool follows_hosts() const { return follows_hosts_; }
  // The host may have begun or ceased to serve, or can no longer tell. Safe to call from any
  // thread.
  void OnNews(size_t index);
  void OnStepEnded(size_t index);
  // Replaces what is known of the other rollouts.
  void SetOtherUses(OtherUses uses);

  // Asks the hosts on which the next decision rests, if it takes one out of service or gives up.
  void Refresh();
  // For a moment in which the rollout has nothing else to do. Returns whether any had news.
  bool AskThoseWithNews();
  // The hosts whose health may have changed since the last call.
  std::set<size_t> TakeChanged() { return std::exchange(changed_, {}); }

 private:
  bool NextDecisionNeedsHealth();
  std::set<size_t> TakeHostsToAsk();
  void Poll(const std::set<size_t>& hosts);
  void TellSchedulerOfOthers();

  Schedule& schedule_;
  Scheduler& scheduler_;
  const HealthQuery query_;
  const Clock clock_;
  const bool depends_on_health_;
  const bool counts_down_hosts_;
  const bool follows_hosts_;
  const bool starts_with_poll_;

  bool has_polled_ = false;
  // Until then the last poll's answers stand, unless a step ends.
  int64_t fresh_until_ = 0;
  // Hosts that did not say that they serve, and may have no way to send news; and when they are
  // next asked.
  std::set<size_t> doubtful_;
  int64_t retry_at_ = 0;
  OtherUses other_uses_;
  // Hosts that another rollout has let go of, and that have not been asked since.
  std::set<size_t> released_;
  std::set<size_t> changed_;

  std::mutex mutex_;
  // Hosts with news, guarded by `mutex_`.
  std::set<size_t> stale_;
};

}  // namespace gpuform::controller
