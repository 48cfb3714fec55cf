#include "controller/watch/serve_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>

#include "common/folder.h"

namespace gpuform::controller {
namespace {

using Row = Database::Row;

constexpr char kIfDamaged[] =
    "The hosts are not affected. Move that file away and start again; the history of drift is "
    "lost, and alerts that still stand are sent again.";

constexpr std::array kSchema = {
    "TABLE hosts (name BLOB PRIMARY KEY, state INTEGER, since INTEGER, heard_at INTEGER)",
    "TABLE told (name BLOB PRIMARY KEY, record BLOB)",
    ("TABLE events (id INTEGER PRIMARY KEY, host BLOB, at INTEGER, number INTEGER, kind BLOB, "
     "summary BLOB, UNIQUE (host, at, number, kind))"),
    "INDEX events_by_time ON events (at)", "TABLE alerts (id INTEGER PRIMARY KEY, record BLOB)"};

int64_t NumberIn(std::string_view column) {
  return static_cast<int64_t>(ParseNumber(column).value_or(0));
}

StatusOr<Fd> Lock(const std::string& folder) {
  const std::string path = folder + "/serve.lock";
  ASSIGN_OR_RETURN(Fd lock, OpenFile(path, O_RDWR | O_CREAT, 0600));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return SystemError("cannot lock {}", path);
    return Refused("another `gpuform serve`, process {}, is using {}", ReadValue(path), folder)
        .Id("serve.running")
        .Fix("Use that one, or stop it first. Two would send every alert twice.");
  }
  if (ftruncate(lock.get(), 0) != 0) return SystemError("cannot write {}", path);
  // Only for the message above, so a full disk does not matter.
  WriteAll(lock.get(), Format("{}\n", getpid()), path).IgnoreError();
  return lock;
}

Status Prepare(Database& database) {
  ASSIGN_OR_RETURN(const uint64_t version, database.Number("PRAGMA user_version"));
  if (version == ServeStore::kFormatVersion) return OkStatus();
  if (version > ServeStore::kFormatVersion) {
    return Refused("{} has format {}, and this gpuform knows only up to {}", database.path(),
                   version, ServeStore::kFormatVersion)
        .Id("state.newer")
        .Fix("Upgrade gpuform. The file was not touched.");
  }
  return database.Atomically([&] {
    for (const char* part : kSchema) RETURN_IF_ERROR(database.Execute(Format("CREATE {}", part)));
    return database.Execute(Format("PRAGMA user_version = {}", ServeStore::kFormatVersion));
  });
}

}  // namespace

StatusOr<std::unique_ptr<ServeStore>> ServeStore::Open(const std::string& folder) {
  const std::string path = folder + "/serve.db";
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  ASSIGN_OR_RETURN(Fd lock, Lock(folder));
  // So that it is private before SQLite sees it.
  RETURN_IF_ERROR(OpenFile(path, O_RDWR | O_CREAT, 0600).status());
  ASSIGN_OR_RETURN(Database database, Database::Open(path, true, kIfDamaged));
  RETURN_IF_ERROR(Prepare(database));
  return std::unique_ptr<ServeStore>(new ServeStore(std::move(lock), std::move(database)));
}

StatusOr<std::map<std::string, ServeStore::KnownHost>> ServeStore::Hosts() {
  const std::lock_guard lock(mutex_);
  std::map<std::string, KnownHost> hosts;
  RETURN_IF_ERROR(database_.Execute(
      "SELECT name, state, since, heard_at, record FROM hosts LEFT JOIN told USING (name)", {},
      [&](const Row& row) {
        const std::string name(row[0]);
        hosts[name] = {name, static_cast<v1::Report::State>(NumberIn(row[1])), NumberIn(row[2]),
                       NumberIn(row[3]), std::string(row[4])};
        return OkStatus();
      }));
  return hosts;
}

Status ServeStore::Save(const std::vector<KnownHost>& hosts, const std::vector<Event>& events) {
  const std::lock_guard lock(mutex_);
  return database_.Atomically([&] {
    for (const KnownHost& host : hosts) {
      RETURN_IF_ERROR(
          database_.Execute("REPLACE INTO hosts VALUES (?1, ?2, ?3, ?4)",
                            {host.name, int64_t{host.state}, host.since, host.heard_at}));
      if (host.told.empty()) continue;
      RETURN_IF_ERROR(
          database_.Execute("REPLACE INTO told VALUES (?1, ?2)", {host.name, host.told}));
    }
    for (const auto& [event, number] : events) {
      RETURN_IF_ERROR(database_.Execute(
          "INSERT OR IGNORE INTO events VALUES (NULL, ?1, ?2, ?3, ?4, ?5)",
          {event.host, event.at, static_cast<int64_t>(number), event.kind, event.summary}));
    }
    return OkStatus();
  });
}

StatusOr<std::vector<HostEvent>> ServeStore::Events(const std::string& host, size_t most) {
  const std::lock_guard lock(mutex_);
  std::vector<HostEvent> events;
  RETURN_IF_ERROR(database_.Execute(
      Format("SELECT at, host, kind, summary FROM events {} ORDER BY at DESC, id DESC LIMIT ?2",
             host.empty() ? "" : "WHERE host = ?1"),
      {host, static_cast<int64_t>(most)}, [&](const Row& row) {
        events.push_back(
            {NumberIn(row[0]), std::string(row[1]), std::string(row[2]), std::string(row[3])});
        return OkStatus();
      }));
  return events;
}

Status ServeStore::Forget(int64_t time, size_t most) {
  const std::lock_guard lock(mutex_);
  return database_.Atomically([&] {
    RETURN_IF_ERROR(database_.Execute("DELETE FROM events WHERE at < ?1", {time}));
    RETURN_IF_ERROR(
        database_.Execute("DELETE FROM events WHERE id IN "
                          "(SELECT id FROM events ORDER BY at DESC, id DESC LIMIT -1 OFFSET ?1)",
                          {static_cast<int64_t>(most)}));
    return database_.Execute(
        "DELETE FROM told WHERE name IN (SELECT name FROM hosts WHERE heard_at < ?1)", {time});
  });
}

StatusOr<std::string> ServeStore::LoadAlerts() {
  const std::lock_guard lock(mutex_);
  std::string text;
  RETURN_IF_ERROR(database_.Execute("SELECT record FROM alerts", {}, [&](const Row& row) {
    text = row[0];
    return OkStatus();
  }));
  return text;
}

Status ServeStore::SaveAlerts(const std::string& text) {
  const std::lock_guard lock(mutex_);
  return database_.Execute("REPLACE INTO alerts VALUES (1, ?1)", {text});
}

}  // namespace gpuform::controller
