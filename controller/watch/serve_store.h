// serve.db, in the state folder: each host's last state, the history of events, and the alerts.
// Safe to use from many threads. Every write survives a power cut.
#pragma once

#include <map>
#include <mutex>

#include "common/database/database.h"
#include "common/file.h"
#include "controller/watch/fleet_source.h"
#include "controller/watch/retention_clock.h"

namespace gpuform::controller {

class ServeStore {
 public:
  static constexpr int kFormatVersion = 1;

  struct KnownHost {
    std::string name;
    v1::Report::State state = v1::Report::STATE_UNSPECIFIED;
    int64_t since = 0;
    int64_t heard_at = 0;
    // Its last NodeState, serialized. Save leaves the stored one alone if this is empty.
    std::string last_message;
  };
  struct Event {
    HostEvent event;
    // DriftEvent.number, or 0 for one that the controller saw.
    uint64_t number = 0;
  };

  // Locks the folder until the store is destroyed. Refused if another process has it.
  static StatusOr<std::unique_ptr<ServeStore>> Open(const std::string& folder);

  // By name.
  StatusOr<std::map<std::string, KnownHost>> Hosts();
  // All or nothing. An event that is there already is left out.
  Status Save(const std::vector<KnownHost>& hosts, const std::vector<Event>& events);
  // Newest first. An empty `host` means all.
  StatusOr<std::vector<HostEvent>> Events(const std::string& host, size_t limit);
  // Deletes what is older than `time`, and all but the newest `limit` events. Also stores `clock`.
  Status Prune(int64_t time, size_t limit, const RetentionClock& clock);
  // The clock that Prune last stored. Without one, it starts from the last time at which a host was
  // heard or lost, or from `now` in an empty store.
  StatusOr<RetentionClock> LoadRetentionClock(int64_t now);

  // The text of Alerts::Serialize. Empty if none has been saved.
  StatusOr<std::string> LoadAlerts();
  Status SaveAlerts(const std::string& text);
  // The error for a stored record that cannot be read.
  Error Damaged(const std::string& what) const { return database_.Damaged(what); }

 private:
  ServeStore(Fd lock, Database database) : lock_(std::move(lock)), database_(std::move(database)) {}

  Fd lock_;
  std::mutex mutex_;
  Database database_;
};

}  // namespace gpuform::controller
