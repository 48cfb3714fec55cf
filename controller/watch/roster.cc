#include "controller/watch/roster.h"

#include "controller/records/schema.h"

namespace gpuform::controller {

Roster::Roster(std::unique_ptr<Sql> sql, Member self)
    : sql_(std::move(sql)), self_(std::move(self)), id_(RandomId()) {}

void Roster::SetHosts(const Strings& names) {
  const std::lock_guard lock(mutex_);
  hosts_ = std::make_shared<std::string>(Join(names, "\n"));
  ++hosts_version_;
}

Status Roster::WriteOwnRow() {
  std::unique_lock lock(mutex_);
  const auto hosts = hosts_;
  const int64_t version = hosts_version_;
  lock.unlock();

  ASSIGN_OR_RETURN(
      const uint64_t stored_version,
      sql_->Number(
          "UPDATE serve_roster SET beats = beats + 1 WHERE id = ?1 RETURNING hosts_version",
          {id_}));
  if (std::cmp_equal(stored_version, version)) return OkStatus();
  if (stored_version != 0) {
    return sql_->Execute("UPDATE serve_roster SET hosts_version = ?2, hosts = ?3 WHERE id = ?1",
                         {id_, version, *hosts});
  }
  // Under the write lock, so that none can come to stand before a process that has already joined.
  return sql_->Atomically([&] {
    return sql_->Execute(
        "INSERT INTO serve_roster (id, name, webhook, keep_for, keep_events, beats, hosts_version, "
        "hosts) VALUES (?1, ?2, ?3, ?4, ?5, 0, ?6, ?7)",
        {id_, self_.name, self_.webhook, self_.keep_for, static_cast<int64_t>(self_.keep_events),
         version, *hosts});
  });
}

Status Roster::UpdatePeer(const Sql::Row& row, int64_t now, SeenPeer& seen) {
  seen.peer.name = Printable(row[1]);
  seen.peer.same_webhook = !row[2].empty() && row[2] == self_.webhook;
  seen.peer.keep_for = ColumnNumber(row[3]);
  seen.peer.keep_events = ColumnNumber(row[4]);
  if (const int64_t beats = ColumnNumber(row[5]); std::exchange(seen.beats, beats) != beats)
    seen.beats_seen_at = now;
  const int64_t hosts_version = ColumnNumber(row[6]);
  if (seen.peer.hosts && hosts_version == seen.hosts_version) return OkStatus();
  auto hosts = std::make_shared<std::set<std::string>>();
  RETURN_IF_ERROR(sql_->Execute("SELECT hosts FROM serve_roster WHERE id = ?1", {row[0]},
                                [&](const Sql::Row& list) {
                                  for (std::string& name : Split(list[0], "\n"))
                                    hosts->insert(std::move(name));
                                  return OkStatus();
                                }));
  seen.peer.hosts = std::move(hosts);
  seen.hosts_version = hosts_version;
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
      sql_->Execute("SELECT id, name, webhook, keep_for, keep_events, beats, hosts_version "
                    "FROM serve_roster ORDER BY place",
                    {}, read_row));
  seen_ = std::move(listed);
  return peers;
}

Status Roster::Beat(int64_t now) {
  const Status written = WriteOwnRow();
  StatusOr<std::vector<Duties::Peer>> peers = written.ok() ? ReadPeers(now) : written;
  const std::lock_guard lock(mutex_);
  // The peers may have been kept from the database too, so they get their full time anew.
  if (!peers.ok()) seen_.clear();
  duties_.failure = peers.status();
  if (!peers.ok()) return peers.status();
  duties_.peers = *std::move(peers);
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
