// Writing and reading a rollout's rows.
#include <deque>
#include <numeric>

#include "controller/rollout/schedule_record.h"
#include "controller/rollout/store.h"
#include "controller/rollout/store_file.h"

namespace gpuform::controller {
namespace {

// A member has a plan and a report, so a large fleet's are not all encoded at once.
constexpr size_t kMembersInMemory = 100;

// The label under which a part is sealed. It has the token, since an import changes the id.
std::string PartLabel(const rollout::Order& order, const char* part, size_t position = 0) {
  return Format("{} {} {}", part, position, order.token());
}

RolloutStore::Changes AllPartsOf(const Rollout& rollout) {
  RolloutStore::Changes all = {.head = true, .hosts = std::vector<size_t>(rollout.members.size())};
  std::iota(all.hosts.begin(), all.hosts.end(), 0);
  all.members = all.hosts;
  return all;
}

}  // namespace

StatusOr<uint32_t> RolloutStore::IdOfToken(const std::string& token) {
  if (token.empty()) return 0;
  ASSIGN_OR_RETURN(const uint64_t id,
                   sql_->Number("SELECT id FROM rollouts WHERE token = ?1", {token}));
  return static_cast<uint32_t>(id);
}

StatusOr<uint32_t> RolloutStore::AddRollout(const rollout::Order& order, int64_t at,
                                            uint32_t epoch) {
  const std::string asked = order.SerializeAsString();
  // An order is no secret, but it says which ssh_config a resumer is to use, so it must be genuine.
  std::string sealed;
  if (mark_.shared()) {
    ASSIGN_OR_RETURN(sealed, codec_.Seal(asked, PartLabel(order, "order")));
  }
  // Not the table's own counter, which in PostgreSQL skips numbers after a crash. The newest
  // rollout is never deleted, so no number is used twice.
  ASSIGN_OR_RETURN(const uint64_t last, sql_->Number("SELECT max(id) FROM rollouts"));
  const auto id = static_cast<uint32_t>(last + 1);
  RETURN_IF_ERROR(sql_->Insert("rollouts (id, token, at, machine, asked, sealed_asked, epoch)",
                               {{id, order.token(), at, MachineOf(order), asked, sealed, epoch}}));
  return id;
}

Status RolloutStore::Create(Rollout& rollout) {
  return Atomically([&]() -> Status {
    RETURN_IF_ERROR(RequireKey());
    ASSIGN_OR_RETURN(rollout.id, IdOfToken(rollout.order.token()));
    if (rollout.id == 0) {
      ASSIGN_OR_RETURN(const uint64_t latest, sql_->Number("SELECT max(at) FROM rollouts"));
      const int64_t at =
          std::max(static_cast<int64_t>(latest), SecondsOfTimestamp(rollout.order.started_at()));
      ASSIGN_OR_RETURN(rollout.id, AddRollout(rollout.order, at, 0));
    }
    ASSIGN_OR_RETURN(const bool taken, Control(rollout.id));
    if (taken) return WriteWhole(rollout);
    return Refused("rollout {} has another controller", rollout.id).Id(FindingId::kRolloutLease);
  });
}

Status RolloutStore::WriteWhole(const Rollout& rollout) {
  // A hash would let a reader of the database test guesses at a secret, so it is sealed too.
  std::deque<std::string> sealed;
  std::vector<Sql::Values> rows;
  for (const auto& [hash, request] : rollout.requests) {
    ASSIGN_OR_RETURN(const std::string name, codec_.Seal(hash, PartLabel(rollout.order, "hash")));
    ASSIGN_OR_RETURN(
        const std::string record,
        codec_.Seal(request.SerializeAsString(), PartLabel(rollout.order, "request") + hash));
    rows.push_back({rollout.id, sealed.emplace_back(name), sealed.emplace_back(record)});
  }
  RETURN_IF_ERROR(sql_->Execute("DELETE FROM requests WHERE rollout = ?1", {rollout.id}));
  RETURN_IF_ERROR(sql_->Insert("requests", rows));
  ASSIGN_OR_RETURN(const std::string origins,
                   codec_.Seal(rollout.origins, PartLabel(rollout.order, "origins")));
  RETURN_IF_ERROR(
      sql_->Execute("UPDATE rollouts SET origins = ?2 WHERE id = ?1", {rollout.id, origins}));
  return Write(rollout, AllPartsOf(rollout));
}

Status RolloutStore::Save(const Rollout& rollout) { return Save(rollout, AllPartsOf(rollout)); }

Status RolloutStore::Save(const Rollout& rollout, const Changes& changes) {
  return Atomically([&] {
    // Pausing writes only the head, and needs no key.
    const Status keyed = RequireKey();
    const bool needs_key = !changes.hosts.empty() || !changes.members.empty();
    if (needs_key || IdOf(keyed) != FindingId::kRecordsKey) RETURN_IF_ERROR(keyed);
    return Write(rollout, changes);
  });
}

Status RolloutStore::Write(const Rollout& rollout, const Changes& changes) {
  RETURN_IF_ERROR(BeginWriting(rollout.id));
  RETURN_IF_ERROR(WriteHosts(rollout, {changes.hosts.begin(), changes.hosts.end()}));
  RETURN_IF_ERROR(WriteMembers(rollout, {changes.members.begin(), changes.members.end()}));
  return changes.head ? WriteHead(rollout) : OkStatus();
}

Status RolloutStore::WriteHead(const Rollout& rollout) {
  ASSIGN_OR_RETURN(const RecordCodec::Columns head,
                   codec_.Encode(HeadRecord(rollout.schedule), PartLabel(rollout.order, "head")));
  const bool open = rollout.IsOpen();
  if (!open) {
    RETURN_IF_ERROR(sql_->Execute("DELETE FROM requests WHERE rollout = ?1", {rollout.id}));
    RETURN_IF_ERROR(
        sql_->Execute("UPDATE rollouts SET origins = NULL WHERE id = ?1", {rollout.id}));
  }
  return sql_->Execute("UPDATE rollouts SET schedule = ?2, sealed = ?3, open = ?4 WHERE id = ?1",
                       {rollout.id, head.record, head.sealed, open ? 1 : 0});
}

Status RolloutStore::WriteHosts(const Rollout& rollout, const std::set<size_t>& indexes) {
  // A deque, so that the rows' views stay valid as it grows.
  std::deque<RecordCodec::Columns> encoded;
  std::vector<Sql::Values> rows;
  for (const size_t index : indexes) {
    const HostProgress& host = rollout.schedule.hosts[index];
    ASSIGN_OR_RETURN(encoded.emplace_back(),
                     codec_.Encode(ToRecord(host), PartLabel(rollout.order, "turn", index)));
    rows.push_back({rollout.id, static_cast<int64_t>(index), host.name, ActivityOf(host),
                    encoded.back().record, encoded.back().sealed});
  }
  return sql_->Insert("turns", rows,
                      "ON CONFLICT (rollout, position) DO UPDATE SET activity = excluded.activity, "
                      "record = excluded.record, sealed = excluded.sealed");
}

Status RolloutStore::WriteMembers(const Rollout& rollout, const std::set<size_t>& indexes) {
  std::deque<RecordCodec::Columns> encoded;
  std::vector<Sql::Values> rows;
  const auto flush = [&] {
    Status inserted =
        sql_->Insert("members", rows,
                     "ON CONFLICT (rollout, position) DO UPDATE SET record = excluded.record, "
                     "sealed = excluded.sealed");
    rows.clear();
    encoded.clear();
    return inserted;
  };
  for (const size_t index : indexes) {
    if (rows.size() == kMembersInMemory) RETURN_IF_ERROR(flush());
    // What is stored is worth more, to whoever has its key.
    if (IsOutline(rollout.members[index])) continue;
    ASSIGN_OR_RETURN(
        encoded.emplace_back(),
        codec_.Encode(rollout.members[index], PartLabel(rollout.order, "member", index)));
    rows.push_back(
        {rollout.id, static_cast<int64_t>(index), encoded.back().record, encoded.back().sealed});
  }
  return flush();
}

Status RolloutStore::ReadRows(uint32_t id, Rollout& rollout) {
  rollout::Schedule record;
  const auto read_head = [&](const Sql::Row& row) {
    rollout.id = id;
    RETURN_IF_ERROR(codec_.Parse(row[2], rollout.order));
    return codec_.Decode(row, PartLabel(rollout.order, "head"), record);
  };
  const auto read_turn = [&](const Sql::Row& row) {
    const std::string label = PartLabel(rollout.order, "turn", record.turns_size());
    return codec_.Decode(row, label, *record.add_turns());
  };
  const auto read_member = [&](const Sql::Row& row) {
    const std::string label = PartLabel(rollout.order, "member", rollout.members.size());
    return codec_.Decode(row, label, rollout.members.emplace_back());
  };
  RETURN_IF_ERROR(
      sql_->Execute("SELECT schedule, sealed, asked FROM rollouts WHERE id = ?1", {id}, read_head));
  if (rollout.id == 0) {
    return Invalid("there is no rollout {}", id).Fix("`gpuform history` shows their numbers.");
  }
  RETURN_IF_ERROR(sql_->Execute(
      "SELECT record, sealed FROM turns WHERE rollout = ?1 ORDER BY position", {id}, read_turn));
  RETURN_IF_ERROR(
      sql_->Execute("SELECT record, sealed FROM members WHERE rollout = ?1 ORDER BY position", {id},
                    read_member));
  std::optional<Schedule> schedule = FromRecord(record);
  if (!schedule) return sql_->Damaged("a rollout names a state or a budget that does not exist");
  rollout.schedule = *std::move(schedule);
  if (rollout.members.size() != rollout.schedule.hosts.size())
    return sql_->Damaged(Format("rollout {} lacks some of its hosts", id));
  return OkStatus();
}

Status RolloutStore::ReadSecrets(Rollout& rollout) {
  const auto read_order = [&](const Sql::Row& row) {
    if (mark_.shared()) {
      ASSIGN_OR_RETURN(const std::string asked,
                       codec_.Unseal(row[0], PartLabel(rollout.order, "order")));
      RETURN_IF_ERROR(codec_.Parse(asked, rollout.order));
    }
    if (row[1].empty()) return OkStatus();
    ASSIGN_OR_RETURN(rollout.origins, codec_.Unseal(row[1], PartLabel(rollout.order, "origins")));
    return OkStatus();
  };
  const auto read_request = [&](const Sql::Row& row) {
    ASSIGN_OR_RETURN(const std::string hash,
                     codec_.Unseal(row[0], PartLabel(rollout.order, "hash")));
    ASSIGN_OR_RETURN(const std::string record,
                     codec_.Unseal(row[1], PartLabel(rollout.order, "request") + hash));
    return codec_.Parse(record, rollout.requests[hash]);
  };
  RETURN_IF_ERROR(sql_->Execute("SELECT sealed_asked, origins FROM rollouts WHERE id = ?1",
                                {rollout.id}, read_order));
  // ReadRows makes do with a member's outline, with which a host would be changed with no drain.
  if (mark_.shared() && Any(rollout.members, IsOutline))
    return sql_->Damaged(Format("a host of rollout {} cannot be unsealed", rollout.id));
  return sql_->Execute("SELECT hash, record FROM requests WHERE rollout = ?1", {rollout.id},
                       read_request);
}

StatusOr<Rollout> RolloutStore::Peek(uint32_t id) {
  Rollout rollout;
  RETURN_IF_ERROR(sql_->Consistently([&] { return ReadRows(id, rollout); }));
  return rollout;
}

StatusOr<std::vector<uint32_t>> RolloutStore::OpenIds() {
  std::vector<uint32_t> ids;
  RETURN_IF_ERROR(sql_->Execute("SELECT id FROM rollouts WHERE open = 1 ORDER BY id", {},
                                [&](const Sql::Row& row) {
                                  ids.push_back(static_cast<uint32_t>(ColumnNumber(row[0])));
                                  return OkStatus();
                                }));
  return ids;
}

StatusOr<std::vector<Rollout>> RolloutStore::LoadOpen(uint32_t except) {
  std::vector<Rollout> rollouts;
  RETURN_IF_ERROR(sql_->Consistently([&] {
    ASSIGN_OR_RETURN(const std::vector<uint32_t> ids, OpenIds());
    for (const uint32_t id : ids) {
      if (id != except) RETURN_IF_ERROR(ReadRows(id, rollouts.emplace_back()));
    }
    return OkStatus();
  }));
  return rollouts;
}

StatusOr<uint32_t> RolloutStore::LatestId() {
  ASSIGN_OR_RETURN(const uint64_t id,
                   sql_->Number("SELECT id FROM rollouts ORDER BY at DESC, id DESC LIMIT 1"));
  return static_cast<uint32_t>(id);
}

}  // namespace gpuform::controller
