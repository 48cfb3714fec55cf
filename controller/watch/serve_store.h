// What `gpuform serve` keeps in the state folder. Safe to use from many threads. Every write
// survives a power cut.
#pragma once

#include <map>
#include <mutex>

#include "common/database/database.h"
#include "common/file.h"
#include "controller/watch/fleet_source.h"

namespace gpuform::controller {

class ServeStore {
 public:
  static constexpr int kFormatVersion = 1;

  struct KnownHost {
    std::string name;
    v1::Report::State state = v1::Report::STATE_UNSPECIFIED;
    int64_t since = 0;
    int64_t heard_at = 0;
    // Its last NodeState. To Save, empty means the same as before.
    std::string told;
  };
  struct Event {
    HostEvent event;
    // DriftEvent.number, or 0 for one that the controller saw.
    uint64_t number = 0;
  };

  // Refuses a folder that another process has opened in this way.
  static StatusOr<std::unique_ptr<ServeStore>> Open(const std::string& folder);

  StatusOr<std::map<std::string, KnownHost>> Hosts();
  // All or nothing. An event that is there already is left out.
  Status Save(const std::vector<KnownHost>& hosts, const std::vector<Event>& events);
  // Newest first. An empty `host` means all.
  StatusOr<std::vector<HostEvent>> Events(const std::string& host, size_t most);
  // Drops what is older than `time`, and all but the newest `most` events.
  Status Forget(int64_t time, size_t most);

  // Alerts::Text, or nothing.
  StatusOr<std::string> LoadAlerts();
  Status SaveAlerts(const std::string& text);
  Error Damaged(const std::string& what) const { return database_.Damaged(what); }

 private:
  ServeStore(Fd lock, Database database) : lock_(std::move(lock)), database_(std::move(database)) {}

  Fd lock_;
  std::mutex mutex_;
  Database database_;
};

}  // namespace gpuform::controller
