#include "controller/watch/roster.h"

#include "controller/records/schema.h"

namespace gpuform::controller {
namespace {

std::string NameOnEachLine(const Duties::HostSet& names) {
  return Join(Strings(names->begin(), names->end()), "\n");
}

}  // namespace

Roster::Roster(std::unique_ptr<Sql> sql, Member self)
    : sql_(std::move(sql)), self_(std::move(self)), id_(RandomId()) {}

void Roster::Replace(HostList& list, const Strings& names) {
  auto set = std::make_shared<std::set<std::string>>(names.begin(), names.end());
  const std::lock_guard lock(mutex_);
  if (*set != *list.names) list = {std::move(set), list.version + 1};
}

Status Roster::WriteOwnRow(const HostList& hosts, const HostList& unheard) {
  std::vector<int64_t> stored_versions;
  RETURN_IF_ERROR(
      sql_->Execute("UPDATE serve_roster SET beats = beats + 1 WHERE id = ?1 "
                    "RETURNING hosts_version, unheard_version",
                    {id_}, [&](const Sql::Row& row) {
                      stored_versions = {ColumnNumber(row[0]), ColumnNumber(row[1])};
                      return OkStatus();
                    }));
  if (stored_versions.empty()) {
    // Under the write lock, so that none can come to stand before one that has already joined.
    return sql_->Atomically([&] {
      return sql_->Execute(
          "INSERT INTO serve_roster (id, name, webhook, keep_for, keep_events, beats, "
          "hosts_version, hosts, unheard_version, unheard) "
          "VALUES (?1, ?2, ?3, ?4, ?5, 0, ?6, ?7, ?8, ?9)",
          {id_, self_.name, self_.webhook, self_.keep_for, static_cast<int64_t>(self_.keep_events),
           hosts.version, NameOnEachLine(hosts.names), unheard.version,
           NameOnEachLine(unheard.names)});
    });
  }
  const auto write = [&](const char* column, const HostList& list, int64_t stored_version) {
    if (list.version == stored_version) return OkStatus();
    return sql_->Execute(
        Format("UPDATE serve_roster SET {}_version = ?2, {} = ?3 WHERE id = ?1", column, column),
        {id_, list.version, NameOnEachLine(list.names)});
  };
  RETURN_IF_ERROR(write("unheard", unheard, stored_versions[1]));
  return write("hosts", hosts, stored_versions[0]);
}

StatusOr<Duties::HostSet> Roster::ReadList(const char* column, std::string_view id) {
  auto names = std::make_shared<std::set<std::string>>();
  const auto read_row = [&](const Sql::Row& row) {
    for (std::string& name : Split(row[0], "\n")) names->insert(std::move(name));
    return OkStatus();
  };
  RETURN_IF_ERROR(
      sql_->Execute(Format("SELECT {} FROM serve_roster WHERE id = ?1", column), {id}, read_row));
  return Duties::HostSet(std::move(names));
}

Status Roster::UpdatePeer(const Sql::Row& row, int64_t now, SeenPeer& seen) {
  seen.peer.name = Printable(row[1]);
  seen.peer.same_webhook = !row[2].empty() && row[2] == self_.webhook;
  seen.peer.keep_for = ColumnNumber(row[3]);
  seen.peer.keep_events = ColumnNumber(row[4]);
  if (const int64_t beats = ColumnNumber(row[5]); beats != seen.beats) {
    seen.peer.seen_alive = seen.beats >= 0;
    seen.beats = beats;
    seen.beats_seen_at = now;
  }
  if (const int64_t version = ColumnNumber(row[6]); version != seen.hosts_version) {
    ASSIGN_OR_RETURN(seen.peer.hosts, ReadList("hosts", row[0]));
    seen.hosts_version = version;
  }
  if (const int64_t version = ColumnNumber(row[7]); version != seen.unheard_version) {
    ASSIGN_OR_RETURN(seen.peer.unheard, ReadList("unheard", row[0]));
    seen.unheard_version = version;
  }
  return OkStatus();
}

StatusOr<std::vector<Duties::Peer>> Roster::ReadPeers(int64_t now) {
  std::vector<Duties::Peer> peers;
  std::map<std::string, SeenPeer> listed;
  bool before_self = true;
  const auto read_row = [&](const Sql::Row& row) -> Status {
    const std::string id(row[0]);
    if (id == id_) {
      before_self = false;
      return OkStatus();
    }
    SeenPeer& seen = listed[id] = seen_[id];
    RETURN_IF_ERROR(UpdatePeer(row, now, seen));
    if (now - seen.beats_seen_at >= kDeadAfter) {
      ASSIGN_OR_RETURN(
          const uint64_t deleted,
          sql_->Number("DELETE FROM serve_roster WHERE id = ?1 AND beats = ?2 RETURNING 1",
                       {id, seen.beats}));
      if (deleted != 0) return OkStatus();
    }
    seen.peer.senior = before_self;
    peers.push_back(seen.peer);
    return OkStatus();
  };
  RETURN_IF_ERROR(
      sql_->Execute("SELECT id, name, webhook, keep_for, keep_events, beats, hosts_version, "
                    "unheard_version FROM serve_roster ORDER BY place",
                    {}, read_row));
  seen_ = std::move(listed);
  return peers;
}

Status Roster::Beat(int64_t now) {
  std::unique_lock lock(mutex_);
  const HostList hosts = hosts_;
  const HostList unheard = unheard_;
  lock.unlock();
  const Status written = WriteOwnRow(hosts, unheard);
  StatusOr<std::vector<Duties::Peer>> peers = written.ok() ? ReadPeers(now) : written;
  lock.lock();
  // The peers may have been kept from the database too, so they get their full time anew.
  if (!peers.ok()) seen_.clear();
  duties_.failure = peers.status();
  if (!peers.ok()) return peers.status();
  duties_.peers = *std::move(peers);
  duties_.unheard = unheard.names;
  duties_.known = true;
  confirmed_at_ = now;
  return OkStatus();
}

Status Roster::Leave() { return sql_->Execute("DELETE FROM serve_roster WHERE id = ?1", {id_}); }

Duties Roster::DutiesAt(int64_t now) const {
  const std::lock_guard lock(mutex_);
  Duties duties = duties_;
  duties.confirmed = duties.known && duties.failure.ok() && now - confirmed_at_ < kConfirmedFor;
  return duties;
}

}  // namespace gpuform::controller
