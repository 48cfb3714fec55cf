#include "agent/state/store.h"

#include <unistd.h>

#include "agent/state/journal.h"
#include "common/folder.h"
#include "common/newer_format.h"

namespace gpuform::agent {
namespace {

constexpr char kIfDamaged[] =
    "The live stack still works. `gpuform repair` brings the file back from its spare copy.";

// The file's format, or 0 if it has no tables yet. Refuses a format that this agent does not know.
StatusOr<uint64_t> FormatVersion(Database& database) {
  ASSIGN_OR_RETURN(const uint64_t version, database.Number("PRAGMA user_version"));
  if (version <= Store::kFormatVersion) return version;
  return NewerThanAgent(database.path(), version, Store::kFormatVersion);
}

template <typename Record>
Status ReadTable(Database& database, const char* table, std::vector<Record>& records) {
  const auto parse = [&](const Database::Row& row) -> Status {
    if (records.emplace_back().ParseFromArray(row[0].data(), static_cast<int>(row[0].size())))
      return OkStatus();
    return database.Damaged(Format("a record in '{}' cannot be read", table));
  };
  return database.Execute(Format("SELECT record FROM {} ORDER BY rowid", table), {}, parse);
}

Status ExecuteAtomically(Database& database, const std::string& sql,
                         const std::vector<Database::Value>& values = {}) {
  return database.Atomically([&] { return database.Execute(sql, values); });
}

Status SetFormat(Database& database, int version) {
  return database.Execute(Format("PRAGMA user_version = {}", version));
}

Status PutRecord(Database& database, const char* table, const std::string& key,
                 const google::protobuf::Message& record) {
  return ExecuteAtomically(database,
                           Format("INSERT INTO {} VALUES (CAST(?1 AS TEXT), ?2) "
                                  "ON CONFLICT (key) DO UPDATE SET record = ?2",
                                  table),
                           {key, record.SerializeAsString()});
}

}  // namespace

const stored::Generation* Records::Generation(uint32_t number) const {
  for (const stored::Generation& generation : generations) {
    if (generation.number() == number) return &generation;
  }
  return nullptr;
}

const v1::Stack& Records::LiveStack() const {
  const stored::Generation* live = Generation(node.generation());
  return live == nullptr ? v1::Stack::default_instance() : live->stack();
}

StatusOr<Store> Store::Open(const std::string& path) {
  ASSIGN_OR_RETURN(Database database, Database::Open(path, true, kIfDamaged));
  ASSIGN_OR_RETURN(const uint64_t version, FormatVersion(database));
  if (version != 0) return Store(std::move(database));
  // Whoever made the folder may have died before it synced its name.
  RETURN_IF_ERROR(SyncFolder(Parent(Parent(path))));
  RETURN_IF_ERROR(database.Atomically([&] {
    for (const char* table : {"node", "journal", "generations", "trees", "evidence"}) {
      RETURN_IF_ERROR(database.Execute(Format(
          "CREATE TABLE IF NOT EXISTS {} (key TEXT PRIMARY KEY, record BLOB NOT NULL)", table)));
    }
    return SetFormat(database, kFormatAtRest);
  }));
  return Store(std::move(database));
}

StatusOr<Records> Store::Read(const std::string& path) {
  Records records;
  // Test with access() and not open(): closing any descriptor of the file would drop this process's
  // SQLite locks.
  if (access(path.c_str(), R_OK) != 0) {
    if (errno == ENOENT) return records;
    return SystemError("cannot read {}", path);
  }
  ASSIGN_OR_RETURN(Database database, Database::Open(path, false, kIfDamaged));
  RETURN_IF_ERROR(database.Execute("BEGIN"));
  ASSIGN_OR_RETURN(const uint64_t version, FormatVersion(database));
  if (version == 0) return records;
  std::vector<stored::Node> nodes;
  std::vector<stored::Journal> journals;
  RETURN_IF_ERROR(ReadTable(database, "node", nodes));
  RETURN_IF_ERROR(ReadTable(database, "journal", journals));
  RETURN_IF_ERROR(ReadTable(database, "generations", records.generations));
  RETURN_IF_ERROR(ReadTable(database, "trees", records.trees));
  RETURN_IF_ERROR(ReadTable(database, "evidence", records.evidence));
  if (!nodes.empty()) records.node = nodes.front();
  if (!journals.empty()) records.journal = MigrateJournal(journals.front());
  return records;
}

// SQLite commits by deleting its rollback journal, so it is the folder that must be synced.
Status Store::Sync() const { return SyncFolder(Parent(database_.path())); }

StatusOr<bool> Store::HasJournal() {
  ASSIGN_OR_RETURN(const uint64_t count, database_.Number("SELECT count(*) FROM journal"));
  return count != 0;
}

Status Store::Put(const stored::Node& node) { return PutRecord(database_, "node", "node", node); }

Status Store::Put(const stored::Journal& journal) {
  return Atomically([&] {
    RETURN_IF_ERROR(SetFormat(database_, kFormatVersion));
    return PutRecord(database_, "journal", "open", journal);
  });
}

Status Store::Put(const stored::Tree& tree) {
  return PutRecord(database_, "trees", tree.folder(), tree);
}

Status Store::Put(const stored::Generation& generation) {
  return PutRecord(database_, "generations", std::to_string(generation.number()), generation);
}

Status Store::ReplaceEvidence(const std::vector<stored::Evidence>& evidence) {
  return Atomically([&] {
    RETURN_IF_ERROR(database_.Execute("DELETE FROM evidence"));
    for (const stored::Evidence& one : evidence) {
      RETURN_IF_ERROR(
          PutRecord(database_, "evidence", one.check().id() + " " + one.check().subject(), one));
    }
    return OkStatus();
  });
}

Status Store::DeleteGeneration(uint32_t number) {
  return ExecuteAtomically(database_, "DELETE FROM generations WHERE key = CAST(?1 AS TEXT)",
                           {int64_t{number}});
}

Status Store::DeleteTree(const std::string& folder) {
  return ExecuteAtomically(database_, "DELETE FROM trees WHERE key = CAST(?1 AS TEXT)", {folder});
}

Status Store::CopyTo(const std::string& path) {
  return database_.Execute("VACUUM INTO CAST(?1 AS TEXT)", {path});
}

Status Store::ClearJournal() {
  return Atomically([&] {
    RETURN_IF_ERROR(SetFormat(database_, kFormatAtRest));
    return database_.Execute("DELETE FROM journal");
  });
}

}  // namespace gpuform::agent
