#include "controller/rollout/store.h"

#include <fcntl.h>
#include <unistd.h>

#include <numeric>

#include "common/catalogue.h"
#include "common/folder.h"
#include "controller/rollout/schedule_record.h"

namespace gpuform::controller {
namespace {

using Row = Database::Row;

constexpr char kIfDamaged[] =
    "The hosts are not affected. Move that file away and run the command again; the history is "
    "lost, and hosts that are drained must be returned by hand.";

// `asked` is an Order, and `wish` and `wished_by` are a pending pause or abort. Each `record` is
// the message of rollout.proto that its table is named for, but a request is a PlanRequest.
constexpr std::array kTables = {
    "rollouts (id INTEGER PRIMARY KEY AUTOINCREMENT, asked BLOB, schedule BLOB, open INTEGER, "
    "wish INTEGER DEFAULT 0, wished_by BLOB)",
    "members (rollout INTEGER, position INTEGER, record BLOB, PRIMARY KEY (rollout, position))",
    "requests (rollout INTEGER, hash BLOB, record BLOB, PRIMARY KEY (rollout, hash))",
    "history (id INTEGER PRIMARY KEY, key BLOB UNIQUE, host BLOB, record BLOB)",
    "policies (playbook BLOB PRIMARY KEY, record BLOB)"};

// Returns the lock file. Stacks may hold secrets, so the database is made private before SQLite
// sees it.
StatusOr<Fd> MakeFiles(const std::string& folder, const std::string& path) {
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  if (access(folder.c_str(), W_OK) != 0) return SystemError("cannot write in {}", folder);
  if (!Exists(path)) RETURN_IF_ERROR(OpenFile(path, O_WRONLY | O_CREAT, 0600).status());
  if (access(path.c_str(), R_OK | W_OK) != 0) return SystemError("cannot write {}", path);
  return OpenFile(folder + "/rollouts.lock", O_RDWR | O_CREAT, 0600);
}

struct flock LockRangeOf(uint32_t id) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = id, .l_len = 1};
}

}  // namespace

StatusOr<RolloutStore> RolloutStore::Open(const std::string& folder) {
  const std::string path = folder + "/rollouts.db";
  StatusOr<Fd> locks = MakeFiles(folder, path);
  ASSIGN_OR_RETURN(Database database,
                   Database::Open(locks.ok() ? path : ":memory:", true, kIfDamaged));
  RolloutStore store(std::move(database));
  store.unsaved_ = locks.status();
  if (locks.ok()) store.locks_ = *std::move(locks);
  RETURN_IF_ERROR(store.PrepareSchema());
  return store;
}

Status RolloutStore::PrepareSchema() {
  // So that a deleted request's secrets do not stay in the file.
  RETURN_IF_ERROR(database_.Execute("PRAGMA secure_delete = ON"));
  ASSIGN_OR_RETURN(const uint64_t version, database_.Number("PRAGMA user_version"));
  if (version == kFormatVersion) return OkStatus();
  if (version > kFormatVersion) {
    return Refused("{} has format {}, and this gpuform knows only up to {}", database_.path(),
                   version, kFormatVersion)
        .Id(FindingId::kStateNewer)
        .Fix("Upgrade gpuform. The file was not touched.");
  }
  return Atomically([&] {
    for (const char* table : kTables) {
      RETURN_IF_ERROR(database_.Execute(Format("CREATE TABLE IF NOT EXISTS {}", table)));
    }
    return database_.Execute(Format("PRAGMA user_version = {}", kFormatVersion));
  });
}

Status RolloutStore::Parse(std::string_view bytes, google::protobuf::Message& record) const {
  if (record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return OkStatus();
  return database_.Damaged("a record cannot be read");
}

StatusOr<Schedule> RolloutStore::ParseSchedule(std::string_view bytes) const {
  rollout::Schedule record;
  RETURN_IF_ERROR(Parse(bytes, record));
  std::optional<Schedule> schedule = FromRecord(record);
  if (!schedule)
    return database_.Damaged("a rollout names a state or a budget that does not exist");
  return *std::move(schedule);
}

Status RolloutStore::Create(Rollout& rollout) {
  return Atomically([&]() -> Status {
    ASSIGN_OR_RETURN(const uint64_t id,
                     database_.Number("INSERT INTO rollouts (asked) VALUES (?1) RETURNING id",
                                      {rollout.order.SerializeAsString()}));
    rollout.id = static_cast<uint32_t>(id);
    if (!Control(rollout.id)) return SystemError("cannot lock rollout {}", id);
    for (const auto& [hash, request] : rollout.requests) {
      RETURN_IF_ERROR(database_.Execute("INSERT INTO requests VALUES (?1, ?2, ?3)",
                                        {rollout.id, hash, request.SerializeAsString()}));
    }
    std::vector<size_t> all(rollout.members.size());
    std::iota(all.begin(), all.end(), 0);
    return Save(rollout, all);
  });
}

Status RolloutStore::Save(const Rollout& rollout, const std::vector<size_t>& members) {
  return Atomically([&] {
    for (const size_t index : members) {
      RETURN_IF_ERROR(database_.Execute(
          "REPLACE INTO members VALUES (?1, ?2, ?3)",
          {rollout.id, static_cast<int64_t>(index), rollout.members[index].SerializeAsString()}));
    }
    const bool open = rollout.IsOpen();
    if (!open) {
      RETURN_IF_ERROR(database_.Execute("DELETE FROM requests WHERE rollout = ?1", {rollout.id}));
    }
    return database_.Execute(
        "UPDATE rollouts SET schedule = ?2, open = ?3 WHERE id = ?1",
        {rollout.id, ToRecord(rollout.schedule).SerializeAsString(), open ? 1 : 0});
  });
}

StatusOr<Rollout> RolloutStore::LoadWithoutRequests(uint32_t id) {
  Rollout rollout;
  RETURN_IF_ERROR(database_.Execute("SELECT asked, schedule FROM rollouts WHERE id = ?1", {id},
                                    [&](const Row& row) {
                                      rollout.id = id;
                                      RETURN_IF_ERROR(Parse(row[0], rollout.order));
                                      ASSIGN_OR_RETURN(rollout.schedule, ParseSchedule(row[1]));
                                      return OkStatus();
                                    }));
  if (rollout.id == 0) {
    return Invalid("there is no rollout {}", id).Fix("`gpuform history` shows their numbers.");
  }
  RETURN_IF_ERROR(database_.Execute(
      "SELECT record FROM members WHERE rollout = ?1 ORDER BY position", {id},
      [&](const Row& row) { return Parse(row[0], rollout.members.emplace_back()); }));
  if (rollout.members.size() != rollout.schedule.hosts.size()) {
    return database_.Damaged(Format("rollout {} lacks some of its hosts", id));
  }
  return rollout;
}

StatusOr<Rollout> RolloutStore::Load(uint32_t id) {
  ASSIGN_OR_RETURN(Rollout rollout, LoadWithoutRequests(id));
  RETURN_IF_ERROR(database_.Execute(
      "SELECT hash, record FROM requests WHERE rollout = ?1", {id},
      [&](const Row& row) { return Parse(row[1], rollout.requests[std::string(row[0])]); }));
  return rollout;
}

StatusOr<std::vector<Rollout>> RolloutStore::LoadOpen(uint32_t except) {
  std::vector<Rollout> rollouts;
  RETURN_IF_ERROR(database_.Execute(
      "SELECT id FROM rollouts WHERE open AND id != ?1 ORDER BY id", {except}, [&](const Row& row) {
        const auto id = static_cast<uint32_t>(ParseNumber(row[0]).value_or(0));
        ASSIGN_OR_RETURN(rollouts.emplace_back(), LoadWithoutRequests(id));
        return OkStatus();
      }));
  return rollouts;
}

StatusOr<uint32_t> RolloutStore::LatestId() {
  ASSIGN_OR_RETURN(const uint64_t id, database_.Number("SELECT max(id) FROM rollouts"));
  return static_cast<uint32_t>(id);
}

bool RolloutStore::Control(uint32_t id) {
  struct flock byte = LockRangeOf(id);
  // A store in memory has no lock file, and no other process can see it.
  return !locks_.valid() || fcntl(locks_.get(), F_OFD_SETLK, &byte) == 0;
}

bool RolloutStore::IsLive(uint32_t id) const {
  struct flock byte = LockRangeOf(id);
  return fcntl(locks_.get(), F_OFD_GETLK, &byte) == 0 && byte.l_type != F_UNLCK;
}

Status RolloutStore::SetControlRequest(uint32_t id, const ControlRequest& wish) {
  return database_.Execute("UPDATE rollouts SET wish = ?2, wished_by = ?3 WHERE id = ?1",
                           {id, int64_t{wish.kind}, wish.actor});
}

StatusOr<RolloutStore::ControlRequest> RolloutStore::PendingControlRequest(uint32_t id) {
  ControlRequest wish;
  RETURN_IF_ERROR(database_.Execute(
      "SELECT wish, wished_by FROM rollouts WHERE id = ?1", {id}, [&](const Row& row) {
        wish = {static_cast<ControlRequest::Kind>(ParseNumber(row[0]).value_or(0)),
                std::string(row[1])};
        return OkStatus();
      }));
  return wish;
}

Status RolloutStore::Record(const std::string& key, const rollout::Entry& entry) {
  return database_.Execute(
      "INSERT INTO history (key, host, record) VALUES (?1, ?2, ?3) "
      "ON CONFLICT (key) DO UPDATE SET record = ?3",
      {key, entry.host(), entry.SerializeAsString()});
}

StatusOr<std::vector<rollout::Entry>> RolloutStore::History(
    const std::function<bool(const std::string&)>& wanted, size_t limit) {
  std::vector<rollout::Entry> entries;
  RETURN_IF_ERROR(database_.Execute("SELECT host, record FROM history ORDER BY id DESC", {},
                                    [&](const Row& row) {
                                      if (entries.size() == limit || !wanted(std::string(row[0])))
                                        return OkStatus();
                                      return Parse(row[1], entries.emplace_back());
                                    }));
  std::reverse(entries.begin(), entries.end());
  return entries;
}

Status RolloutStore::SavePolicy(const std::string& playbook, const rollout::Policy& policy) {
  const std::string record = policy.SerializeAsString();
  ASSIGN_OR_RETURN(const auto kept, PolicyOf(playbook));
  if (kept && kept->SerializeAsString() == record) return OkStatus();
  return database_.Execute("REPLACE INTO policies VALUES (?1, ?2)", {playbook, record});
}

StatusOr<std::optional<rollout::Policy>> RolloutStore::PolicyOf(const std::string& playbook) {
  std::optional<rollout::Policy> policy;
  RETURN_IF_ERROR(
      database_.Execute("SELECT record FROM policies WHERE playbook = ?1", {playbook},
                        [&](const Row& row) { return Parse(row[0], policy.emplace()); }));
  return policy;
}

}  // namespace gpuform::controller
