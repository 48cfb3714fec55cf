// How the work is divided among the `gpuform serve` processes on one database, as one of them sees
// it. The senior of two is the one that joined first. Each duty falls to the most senior process
// that can do it, so they need not watch the same hosts, nor have the same webhook. Plain data.
#pragma once

#include <memory>
#include <set>

#include "common/status.h"
#include "common/text.h"

namespace gpuform::controller {

struct Duties {
  using HostSet = std::shared_ptr<const std::set<std::string>>;

  struct Peer {
    std::string name;
    bool senior = false;
    bool same_webhook = false;
    // It has been seen to beat since the database last failed, so its row is not a dead one's.
    bool seen_alive = false;
    // The hosts that it watches, and those of them that do not answer it.
    HostSet hosts;
    HostSet unheard;
    // Its --keep, in milliseconds, and its --keep-events.
    int64_t keep_for = 0;
    size_t keep_events = 0;

    bool SendsFirst() const { return senior && same_webhook; }
    bool Hears(const std::string& host) const {
      return hosts->contains(host) && !unheard->contains(host);
    }
  };

  bool DeletesOldHistory() const {
    return !Any(peers, [](const Peer& peer) { return peer.senior; });
  }
  // Whether this process stores the events of losing that host and reaching it again.
  bool RecordsReachability(const std::string& host) const {
    return !Any(peers, [&](const Peer& peer) { return peer.senior && peer.hosts->contains(host); });
  }
  bool SharesWebhook() const {
    return Any(peers, [](const Peer& peer) { return peer.same_webhook; });
  }
  // Whether it delivers the webhook's messages, whichever process has made them.
  bool Sends() const {
    return !Any(peers, [](const Peer& peer) { return peer.SendsFirst(); });
  }
  bool HasLivingSender() const {
    return Any(peers, [](const Peer& peer) { return peer.SendsFirst() && peer.seen_alive; });
  }
  // These three count only the peers that have the same webhook.
  bool IsWatchedElsewhere(const std::string& host) const {
    return Any(peers,
               [&](const Peer& one) { return one.same_webhook && one.hosts->contains(host); });
  }
  bool IsHeardElsewhere(const std::string& host) const {
    return Any(peers, [&](const Peer& one) { return one.same_webhook && one.Hears(host); });
  }
  // A host falls to the most senior that hears it, or else to the most senior that watches it.
  bool IsAlertedElsewhere(const std::string& host) const {
    const bool hears = !unheard->contains(host);
    const auto comes_first = [&](const Peer& one) {
      if (!one.SendsFirst() || !one.hosts->contains(host)) return false;
      // Until a peer beats after an outage, its list of unheard hosts may be from before that.
      return !hears || !one.seen_alive || one.Hears(host);
    };
    return Any(peers, comes_first) || (!hears && IsHeardElsewhere(host));
  }

  // The other processes, as they last were. With a state folder there are none.
  std::vector<Peer> peers;
  // The hosts that do not answer this process, as the peers were last told. All go by the same
  // lists, so they still agree while the database is out of reach.
  HostSet unheard = std::make_shared<std::set<std::string>>();
  // The database has answered at least once.
  bool known = true;
  // It has answered so recently that no peer can have taken this process for dead.
  bool confirmed = true;
  // The error of the last attempt to ask it.
  Status failure;
};

}  // namespace gpuform::controller
