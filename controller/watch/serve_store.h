// What `gpuform serve` stores: each host's last state, the history of events, and the alerts. They
// are in serve.db in the state folder, or in the shared database. Safe to use from many threads.
// Every write survives a power cut.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "common/file.h"
#include "controller/records/place.h"
#include "controller/records/sql.h"
#include "controller/watch/fleet_source.h"
#include "controller/watch/retention_clock.h"

namespace gpuform::controller {

// The kinds of the events that the controller sees for itself. They are stored, so they never
// change.
inline constexpr char kUnreachableEvent[] = "unreachable";
inline constexpr char kReachableEvent[] = "reachable";

class ServeStore {
 public:
  struct KnownHost {
    std::string name;
    v1::Report::State state = v1::Report::STATE_UNSPECIFIED;
    int64_t since = 0;
    // Save leaves the stored time alone if this is 0.
    int64_t heard_at = 0;
    // Its last NodeState, serialized. Save leaves the stored one alone if this is empty.
    std::string last_message;
  };
  struct Event {
    bool IsReachability() const {
      return event.kind == kUnreachableEvent || event.kind == kReachableEvent;
    }

    HostEvent event;
    // DriftEvent.number, or 0 for one that the controller saw.
    uint64_t number = 0;
  };
  struct StoredAlerts {
    // Counts the writes to a shared database, and `writer` made the last.
    int64_t version = 0;
    std::string writer;
    // Of Alerts::Serialize. Empty if none has been saved.
    std::string text;
  };

  // A state folder is locked until the store is destroyed, and refused if another process has it. A
  // shared database may be opened many times, and is not reached before the first use.
  static StatusOr<std::unique_ptr<ServeStore>> Open(const RecordsPlace& place);

  bool shared() const { return shared_; }

  // What is stored of these hosts, by name.
  StatusOr<std::map<std::string, KnownHost>> Hosts(const Strings& names);
  // Safe to repeat after a failure, since an event that is there already is left out. So is the
  // loss or return of a host that another process has stored.
  Status Save(const std::vector<KnownHost>& hosts, const std::vector<Event>& events);
  // Newest first. An empty `host` means all.
  StatusOr<std::vector<HostEvent>> Events(const std::string& host, size_t limit);
  // Deletes what is older than `time`, and all but the newest `limit` events. Also stores `clock`.
  Status Prune(int64_t time, size_t limit, const RetentionClock& clock);
  // The clock that Prune last stored. Without one, it starts from the last time at which a host was
  // heard or lost, or from `now` in an empty store.
  StatusOr<RetentionClock> LoadRetentionClock(int64_t now);

  // In a shared database each webhook has its own alerts. Unset if they still have `known_version`.
  StatusOr<std::optional<StoredAlerts>> LoadAlerts(const std::string& webhook,
                                                   std::optional<int64_t> known_version);
  // Aborted unless the stored version is the one before.
  Status SaveAlerts(const std::string& webhook, const StoredAlerts& alerts);
  // The error for a stored record that cannot be read.
  Error Damaged(const std::string& what) const { return sql_->Damaged(what); }

 private:
  ServeStore(Fd lock, std::unique_ptr<Sql> sql, const RecordsPlace& place)
      : lock_(std::move(lock)),
        sql_(std::move(sql)),
        folder_(place.folder),
        shared_(place.shared()) {}
  std::string Table(const char* name) const {
    return Format("{}{}", shared_ ? "serve_" : "", name);
  }
  Status SaveEvents(std::span<const Event> events);
  Status SaveHosts(std::span<const KnownHost> hosts);
  // The newest event of losing or reaching each host that has such an event among `events`.
  StatusOr<std::map<std::string, HostEvent>> LastReachability(std::span<const Event> events);
  Status DeleteEvents(const std::string& selection, const Sql::Values& values);

  Fd lock_;
  std::mutex mutex_;
  const std::unique_ptr<Sql> sql_;
  const std::string folder_;
  const bool shared_;
};

}  // namespace gpuform::controller
