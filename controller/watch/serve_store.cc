#include "controller/watch/serve_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>

#include "common/catalogue.h"
#include "common/folder.h"

namespace gpuform::controller {
namespace {

using Row = Database::Row;

constexpr char kIfDamaged[] =
    "The hosts are not affected. Move that file away and start again; the history of drift is "
    "lost, and alerts that still stand are sent again.";

// `told` has each host's last message. It is apart from `hosts`, whose small rows are rewritten far
// more often.
constexpr std::array kSchema = {
    "TABLE hosts (name BLOB PRIMARY KEY, state INTEGER, since INTEGER, heard_at INTEGER)",
    "TABLE told (name BLOB PRIMARY KEY, record BLOB)",
    ("TABLE events (id INTEGER PRIMARY KEY, host BLOB, at INTEGER, number INTEGER, kind BLOB, "
     "summary BLOB, UNIQUE (host, at, number, kind))"),
    "INDEX events_by_time ON events (at)", "TABLE alerts (id INTEGER PRIMARY KEY, record BLOB)"};

// This table is optional, so it needs no new format version. Prune creates it.
constexpr char kCreateRetentionClock[] =
    "CREATE TABLE IF NOT EXISTS retention_clock "
    "(id INTEGER PRIMARY KEY, time INTEGER, gap INTEGER, gap_age INTEGER)";

int64_t NumberIn(std::string_view column) {
  return static_cast<int64_t>(ParseNumber(column).value_or(0));
}

StatusOr<Fd> LockServeFolder(const std::string& folder) {
  const std::string path = folder + "/serve.lock";
  ASSIGN_OR_RETURN(Fd lock, OpenFile(path, O_RDWR | O_CREAT, 0600));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return SystemError("cannot lock {}", path);
    return Refused("another `gpuform serve`, process {}, is using {}", ReadTrimmed(path), folder)
        .Id(FindingId::kServeRunning)
        .Fix("Use that one, or stop it first. Two would send every alert twice.");
  }
  if (ftruncate(lock.get(), 0) != 0) return SystemError("cannot write {}", path);
  // The process id is only for the message above, so a full disk does not matter.
  WriteAll(lock.get(), Format("{}\n", getpid()), path).IgnoreError();
  return lock;
}

Status PrepareSchema(Database& database) {
  ASSIGN_OR_RETURN(const uint64_t version, database.Number("PRAGMA user_version"));
  if (version == ServeStore::kFormatVersion) return OkStatus();
  if (version > ServeStore::kFormatVersion) {
    return Refused("{} has format {}, and this gpuform knows only up to {}", database.path(),
                   version, ServeStore::kFormatVersion)
        .Id(FindingId::kStateNewer)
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
  ASSIGN_OR_RETURN(Fd lock, LockServeFolder(folder));
  // Created here, so that the file is private before SQLite sees it.
  RETURN_IF_ERROR(OpenFile(path, O_RDWR | O_CREAT, 0600).status());
  ASSIGN_OR_RETURN(Database database, Database::Open(path, true, kIfDamaged));
  RETURN_IF_ERROR(PrepareSchema(database));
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
      if (host.last_message.empty()) continue;
      RETURN_IF_ERROR(
          database_.Execute("REPLACE INTO told VALUES (?1, ?2)", {host.name, host.last_message}));
    }
    for (const auto& [event, number] : events) {
      RETURN_IF_ERROR(database_.Execute(
          "INSERT OR IGNORE INTO events VALUES (NULL, ?1, ?2, ?3, ?4, ?5)",
          {event.host, event.at, static_cast<int64_t>(number), event.kind, event.summary}));
    }
    return OkStatus();
  });
}

StatusOr<std::vector<HostEvent>> ServeStore::Events(const std::string& host, size_t limit) {
  const std::lock_guard lock(mutex_);
  std::vector<HostEvent> events;
  RETURN_IF_ERROR(database_.Execute(
      Format("SELECT at, host, kind, summary FROM events {} ORDER BY at DESC, id DESC LIMIT ?2",
             host.empty() ? "" : "WHERE host = ?1"),
      {host, static_cast<int64_t>(limit)}, [&](const Row& row) {
        events.push_back(
            {NumberIn(row[0]), std::string(row[1]), std::string(row[2]), std::string(row[3])});
        return OkStatus();
      }));
  return events;
}

Status ServeStore::Prune(int64_t time, size_t limit, const RetentionClock& clock) {
  const std::lock_guard lock(mutex_);
  return database_.Atomically([&] {
    RETURN_IF_ERROR(database_.Execute(kCreateRetentionClock));
    RETURN_IF_ERROR(database_.Execute("REPLACE INTO retention_clock VALUES (1, ?1, ?2, ?3)",
                                      {clock.time, clock.gap, clock.gap_age}));
    RETURN_IF_ERROR(database_.Execute("DELETE FROM events WHERE at < ?1", {time}));
    RETURN_IF_ERROR(
        database_.Execute("DELETE FROM events WHERE id IN "
                          "(SELECT id FROM events ORDER BY at DESC, id DESC LIMIT -1 OFFSET ?1)",
                          {static_cast<int64_t>(limit)}));
    return database_.Execute(
        "DELETE FROM told WHERE name IN (SELECT name FROM hosts WHERE heard_at < ?1)", {time});
  });
}

StatusOr<RetentionClock> ServeStore::LoadRetentionClock(int64_t now) {
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(const uint64_t last_seen,
                   database_.Number("SELECT max(max(heard_at, since)) FROM hosts"));
  RetentionClock clock = {.time = last_seen == 0 ? now : static_cast<int64_t>(last_seen)};
  ASSIGN_OR_RETURN(
      const uint64_t tables,
      database_.Number("SELECT count(*) FROM sqlite_master WHERE name = 'retention_clock'"));
  if (tables == 0) return clock;
  RETURN_IF_ERROR(
      database_.Execute("SELECT time, gap, gap_age FROM retention_clock", {}, [&](const Row& row) {
        clock = {NumberIn(row[0]), NumberIn(row[1]), NumberIn(row[2])};
        return OkStatus();
      }));
  return clock;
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
