#include "controller/watch/serve_store.h"

#include <deque>

#include "controller/watch/reopening_database.h"
#include "controller/watch/report_seal.h"
#include "controller/watch/serve_file.h"

namespace gpuform::controller {
namespace {

// A transaction has at most so many rows, since every other writer waits for it.
constexpr size_t kServeRowsAtOnce = 250;
// A statement deletes at most so many, so that the server answers in time.
constexpr uint64_t kEventsDeletedAtOnce = 10000;

// In serve.db this table is optional, so it needs no new format version. Prune creates it.
constexpr char kCreateRetentionClock[] =
    "CREATE TABLE IF NOT EXISTS retention_clock "
    "(id INTEGER PRIMARY KEY, time INTEGER, gap INTEGER, gap_age INTEGER)";

template <typename T, typename Use>
Status ForEachBatch(const std::vector<T>& items, const Use& use) {
  for (size_t first = 0; first < items.size(); first += kServeRowsAtOnce) {
    const size_t size = std::min(kServeRowsAtOnce, items.size() - first);
    RETURN_IF_ERROR(use(std::span(items).subspan(first, size)));
  }
  return OkStatus();
}

// "?first, ..., ?last".
std::string ParameterList(size_t first, size_t last) {
  Strings parameters;
  for (size_t number = first; number <= last; ++number) parameters.push_back(Format("?{}", number));
  return Join(parameters);
}

}  // namespace

StatusOr<std::unique_ptr<ServeStore>> ServeStore::Open(const RecordsPlace& place) {
  if (place.shared())
    return std::unique_ptr<ServeStore>(new ServeStore(Fd(), ReopeningDatabase(place.url), place));
  ASSIGN_OR_RETURN(Fd lock, LockServeFolder(place.folder));
  ASSIGN_OR_RETURN(std::unique_ptr<Sql> sql, OpenServeFile(place.folder));
  return std::unique_ptr<ServeStore>(new ServeStore(std::move(lock), std::move(sql), place));
}

StatusOr<std::map<std::string, ServeStore::KnownHost>> ServeStore::Hosts(const Strings& names) {
  const std::lock_guard lock(mutex_);
  std::map<std::string, KnownHost> hosts;
  const auto read_row = [&](const Sql::Row& row) {
    const std::string name(row[0]);
    hosts[name] = {name, static_cast<v1::Report::State>(ColumnNumber(row[1])), ColumnNumber(row[2]),
                   ColumnNumber(row[3]), std::string(row[4])};
    return OkStatus();
  };
  RETURN_IF_ERROR(ForEachBatch(names, [&](std::span<const std::string> some) {
    return sql_->Execute(Format("SELECT name, state, since, heard_at, record FROM {} "
                                "LEFT JOIN {} USING (name) WHERE name IN ({})",
                                Table("hosts"), Table("told"), ParameterList(1, some.size())),
                         Sql::Values(some.begin(), some.end()), read_row);
  }));
  if (!shared_) return hosts;
  const ReportSeal seal(folder_);
  for (auto& [name, host] : hosts) host.last_message = seal.Open(name, host.last_message);
  return hosts;
}

StatusOr<std::map<std::string, HostEvent>> ServeStore::LastReachability(
    std::span<const Event> events) {
  std::map<std::string, HostEvent> last;
  Sql::Values values = {kUnreachableEvent, kReachableEvent};
  for (const Event& one : events) {
    if (one.IsReachability()) values.emplace_back(one.event.host);
  }
  if (values.size() == 2) return last;
  RETURN_IF_ERROR(sql_->Execute(
      Format("SELECT DISTINCT ON (host) at, host, kind FROM serve_events WHERE kind IN (?1, ?2) "
             "AND host IN ({}) ORDER BY host, at DESC, id DESC",
             ParameterList(3, values.size())),
      values, [&](const Sql::Row& row) {
        last[std::string(row[1])] = {.at = ColumnNumber(row[0]), .kind = std::string(row[2])};
        return OkStatus();
      }));
  return last;
}

Status ServeStore::SaveEvents(std::span<const Event> events) {
  std::map<std::string, HostEvent> last;
  if (shared_) {
    ASSIGN_OR_RETURN(last, LastReachability(events));
  }
  std::vector<Sql::Values> rows;
  for (const Event& one : events) {
    const HostEvent& event = one.event;
    // Two processes lose a host at slightly different times, so the unique key cannot tell. A
    // stored event that is far ahead is from a wrong clock, and must not keep out those that
    // follow.
    if (shared_ && one.IsReachability()) {
      constexpr int64_t kFarAhead = 3600000;
      HostEvent& before = last[event.host];
      const int64_t ahead = before.at - event.at;
      if (ahead < kFarAhead && (ahead > 0 || before.kind == event.kind)) continue;
      before = event;
    }
    rows.push_back(
        {event.host, event.at, static_cast<int64_t>(one.number), event.kind, event.summary});
  }
  return sql_->Insert(Table("events") + " (host, at, number, kind, summary)", rows,
                      "ON CONFLICT DO NOTHING");
}

Status ServeStore::SaveHosts(std::span<const KnownHost> hosts) {
  std::vector<Sql::Values> states;
  std::vector<Sql::Values> messages;
  const auto seal = shared_ ? std::optional(ReportSeal(folder_)) : std::nullopt;
  std::deque<std::string> sealed;
  for (const KnownHost& host : hosts) {
    states.push_back({host.name, int64_t{host.state}, host.since, host.heard_at});
    std::string_view message = host.last_message;
    if (seal && !message.empty()) {
      ASSIGN_OR_RETURN(sealed.emplace_back(), seal->Seal(host.name, message));
      message = sealed.back();
    }
    if (!message.empty()) messages.push_back({host.name, message});
  }
  RETURN_IF_ERROR(sql_->Insert(
      Table("hosts"), states,
      Format("ON CONFLICT (name) DO UPDATE SET state = excluded.state, since = excluded.since, "
             "heard_at = coalesce(nullif(excluded.heard_at, 0), {}.heard_at)",
             Table("hosts"))));
  return sql_->Insert(Table("told"), messages,
                      "ON CONFLICT (name) DO UPDATE SET record = excluded.record");
}

Status ServeStore::Save(const std::vector<KnownHost>& hosts, const std::vector<Event>& events) {
  const std::lock_guard lock(mutex_);
  // The events go first: those in a stored message are not taken from the node again.
  const auto save_all = [&] {
    RETURN_IF_ERROR(ForEachBatch(
        events, [&](auto some) { return sql_->Atomically([&] { return SaveEvents(some); }); }));
    return ForEachBatch(
        hosts, [&](auto some) { return sql_->Atomically([&] { return SaveHosts(some); }); });
  };
  // Nobody waits for serve.db, so one transaction does there, and costs one sync.
  return shared_ ? save_all() : sql_->Atomically(save_all);
}

StatusOr<std::vector<HostEvent>> ServeStore::Events(const std::string& host, size_t limit) {
  const std::lock_guard lock(mutex_);
  std::vector<HostEvent> events;
  Sql::Values values = {static_cast<int64_t>(limit)};
  if (!host.empty()) values.emplace_back(host);
  RETURN_IF_ERROR(sql_->Execute(
      Format("SELECT at, host, kind, summary FROM {} {} ORDER BY at DESC, id DESC LIMIT ?1",
             Table("events"), host.empty() ? "" : "WHERE host = ?2"),
      values, [&](const Sql::Row& row) {
        events.push_back(
            {ColumnNumber(row[0]), std::string(row[1]), std::string(row[2]), std::string(row[3])});
        return OkStatus();
      }));
  return events;
}

// `selection` follows "SELECT id FROM events", and has ?1 for its LIMIT.
Status ServeStore::DeleteEvents(const std::string& selection, const Sql::Values& values) {
  for (uint64_t deleted = kEventsDeletedAtOnce; deleted == kEventsDeletedAtOnce;) {
    deleted = 0;
    RETURN_IF_ERROR(
        sql_->Execute(Format("DELETE FROM {0} WHERE id IN (SELECT id FROM {0} {1}) RETURNING 1",
                             Table("events"), selection),
                      values, [&](const Sql::Row&) {
                        ++deleted;
                        return OkStatus();
                      }));
  }
  return OkStatus();
}

Status ServeStore::Prune(int64_t time, size_t limit, const RetentionClock& clock) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(sql_->Atomically([&] {
    if (!shared_) RETURN_IF_ERROR(sql_->Execute(kCreateRetentionClock));
    RETURN_IF_ERROR(sql_->Execute("DELETE FROM " + Table("retention_clock")));
    RETURN_IF_ERROR(sql_->Insert(Table("retention_clock"),
                                 {{int64_t{1}, clock.time, clock.gap, clock.gap_age}}));
    return sql_->Execute(
        Format("DELETE FROM {} WHERE name IN (SELECT name FROM {} WHERE heard_at < ?1)",
               Table("told"), Table("hosts")),
        {time});
  }));
  const auto at_once = static_cast<int64_t>(kEventsDeletedAtOnce);
  RETURN_IF_ERROR(DeleteEvents("WHERE at < ?2 LIMIT ?1", {at_once, time}));
  return DeleteEvents("ORDER BY at DESC, id DESC LIMIT ?1 OFFSET ?2",
                      {at_once, static_cast<int64_t>(limit)});
}

StatusOr<RetentionClock> ServeStore::LoadRetentionClock(int64_t now) {
  const std::lock_guard lock(mutex_);
  ASSIGN_OR_RETURN(
      const uint64_t last_seen,
      sql_->Number("SELECT max(CASE WHEN heard_at > since THEN heard_at ELSE since END) FROM " +
                   Table("hosts")));
  RetentionClock clock = {.time = last_seen == 0 ? now : static_cast<int64_t>(last_seen)};
  if (!shared_) {
    ASSIGN_OR_RETURN(
        const uint64_t tables,
        sql_->Number("SELECT count(*) FROM sqlite_master WHERE name = 'retention_clock'"));
    if (tables == 0) return clock;
  }
  RETURN_IF_ERROR(sql_->Execute(
      "SELECT time, gap, gap_age FROM " + Table("retention_clock"), {}, [&](const Sql::Row& row) {
        clock = {ColumnNumber(row[0]), ColumnNumber(row[1]), ColumnNumber(row[2])};
        return OkStatus();
      }));
  return clock;
}

StatusOr<std::optional<ServeStore::StoredAlerts>> ServeStore::LoadAlerts(
    const std::string& webhook, std::optional<int64_t> known_version) {
  const std::lock_guard lock(mutex_);
  StoredAlerts alerts;
  const auto read_row = [&](const Sql::Row& row) {
    alerts = {ColumnNumber(row[0]), std::string(row[1]), std::string(row[2])};
    return OkStatus();
  };
  if (!shared_) {
    // No other process writes serve.db.
    if (known_version) return std::nullopt;
    RETURN_IF_ERROR(sql_->Execute("SELECT 0, '', record FROM alerts", {}, read_row));
    return alerts;
  }
  // The row without a webhook is from an imported serve.db. The first webhook to ask gets it.
  if (!known_version) {
    RETURN_IF_ERROR(
        sql_->Execute("UPDATE serve_alerts SET webhook = ?1 WHERE webhook = '' AND NOT EXISTS "
                      "(SELECT 1 FROM serve_alerts WHERE webhook = ?1)",
                      {webhook}));
  }
  RETURN_IF_ERROR(
      sql_->Execute("SELECT version, writer, CASE WHEN version != ?2 THEN record END "
                    "FROM serve_alerts WHERE webhook = ?1",
                    {webhook, known_version.value_or(-1)}, read_row));
  if (alerts.version == known_version) return std::nullopt;
  return alerts;
}

Status ServeStore::SaveAlerts(const std::string& webhook, const StoredAlerts& alerts) {
  const std::lock_guard lock(mutex_);
  if (!shared_) return sql_->Execute("REPLACE INTO alerts VALUES (1, ?1)", {alerts.text});
  ASSIGN_OR_RETURN(
      const uint64_t written,
      sql_->Number(
          "INSERT INTO serve_alerts VALUES (?1, ?2, ?3, ?4) ON CONFLICT (webhook) DO UPDATE "
          "SET version = ?2, writer = ?3, record = ?4 WHERE serve_alerts.version = ?2 - 1 "
          "RETURNING 1",
          {webhook, alerts.version, alerts.writer, alerts.text}));
  if (written == 0) return absl::AbortedError("another `gpuform serve` has changed the alerts");
  return OkStatus();
}

}  // namespace gpuform::controller
