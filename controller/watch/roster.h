// The list of the `gpuform serve` processes on a shared database, from which each works out its
// duties. Each counts up a number in its row. One that sees another's number stand still for
// kDeadAfter deletes that row, and so takes over. That time counts only while the observer has the
// database, so neither an outage nor a wrong clock makes a living process look dead.
//
// Safe to use from many threads, but only one may call Beat and Leave. Times are in milliseconds,
// by a clock that cannot be set.
#pragma once

#include <map>
#include <mutex>

#include "controller/records/sql.h"
#include "controller/watch/duties.h"

namespace gpuform::controller {

class Roster {
 public:
  static constexpr int64_t kBeatEvery = 2000;
  static constexpr int64_t kConfirmedFor = 10000;
  static constexpr int64_t kDeadAfter = 15000;

  struct Member {
    // For people. It need not be unique.
    std::string name;
    // Webhook::Fingerprint, or empty without a webhook.
    std::string webhook;
    int64_t keep_for = 0;
    size_t keep_events = 0;
  };

  Roster(std::unique_ptr<Sql> sql, Member self);

  // The hosts that this process watches. The peers learn of them after the next beat.
  void SetHosts(const Strings& names) { Replace(hosts_, names); }
  // Those of them that do not answer it. This list changes often, but is mostly short.
  void SetUnheard(const Strings& names) { Replace(unheard_, names); }
  // Shows that this process is alive, and reads the others' rows. It joins, as the most junior, if
  // it is not on the roster.
  Status Beat(int64_t now);
  // Lets the others take over at once.
  Status Leave();
  Duties DutiesAt(int64_t now) const;

 private:
  // A column of host names. It is written and read only when its version has grown.
  struct HostList {
    Duties::HostSet names = std::make_shared<std::set<std::string>>();
    int64_t version = 1;
  };
  struct SeenPeer {
    Duties::Peer peer;
    int64_t hosts_version = -1;
    int64_t unheard_version = -1;
    // Its count of beats, and when that was first seen. No count is negative.
    int64_t beats = -1;
    int64_t beats_seen_at = 0;
  };
  void Replace(HostList& list, const Strings& names);
  Status WriteOwnRow(const HostList& hosts, const HostList& unheard);
  StatusOr<Duties::HostSet> ReadList(const char* column, std::string_view id);
  StatusOr<std::vector<Duties::Peer>> ReadPeers(int64_t now);
  // Takes a peer's row of the query in ReadPeers.
  Status UpdatePeer(const Sql::Row& row, int64_t now, SeenPeer& seen);

  const std::unique_ptr<Sql> sql_;
  const Member self_;
  const std::string id_;
  // By id.
  std::map<std::string, SeenPeer> seen_;

  mutable std::mutex mutex_;
  HostList hosts_;
  HostList unheard_;
  Duties duties_ = {.known = false};
  int64_t confirmed_at_ = 0;
};

}  // namespace gpuform::controller
