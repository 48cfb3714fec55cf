#include "agent/engine/store.h"

#include <sqlite3.h>
#include <unistd.h>

#include "common/text.h"

namespace gpuform {
namespace {

constexpr int kBusyMilliseconds = 30000;

Error DatabaseError(sqlite3* database, const std::string& path) {
  const int code = sqlite3_errcode(database);
  if (code == SQLITE_FULL) return ErrnoError(ENOSPC, "cannot write " + path);
  if (code != SQLITE_CORRUPT && code != SQLITE_NOTADB) {
    return Failed("cannot use {}: {}", path, sqlite3_errmsg(database));
  }
  return Corrupt("{} is damaged: {}", path, sqlite3_errmsg(database))
      .Id("state.corrupt")
      .Fix(
          "The live stack still works. `gpuform repair` brings the file back from its spare copy.");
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

Store::Store(sqlite3* database, std::string path)
    : database_(database, sqlite3_close), path_(std::move(path)) {}

StatusOr<Store> Store::Connect(const std::string& path, int flags) {
  sqlite3* database = nullptr;
  const int opened = sqlite3_open_v2(path.c_str(), &database, flags, nullptr);
  Store store(database, path);
  if (opened != SQLITE_OK) return DatabaseError(database, path);
  sqlite3_busy_timeout(database, kBusyMilliseconds);
  // Not WAL: that would make even a reader write files.
  RETURN_IF_ERROR(store.Execute("PRAGMA synchronous = EXTRA"));
  return store;
}

StatusOr<int> Store::FormatVersion() {
  int version = 0;
  RETURN_IF_ERROR(Execute("PRAGMA user_version", {}, [&](std::string_view text) {
    version = static_cast<int>(ParseNumber(text).value_or(0));
    return OkStatus();
  }));
  if (version <= kFormatVersion) return version;
  return Refused("{} has format {}, and this agent knows only up to {}", path_, version,
                 kFormatVersion)
      .Id("state.newer")
      .Fix("Upgrade gpuform-agent on this node. The file was not touched.");
}

StatusOr<Store> Store::Open(const std::string& path) {
  ASSIGN_OR_RETURN(Store store, Connect(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE));
  ASSIGN_OR_RETURN(const int version, store.FormatVersion());
  if (version != 0) return store;
  RETURN_IF_ERROR(store.Atomically([&] {
    for (const char* table : {"node", "journal", "generations", "trees", "evidence"}) {
      RETURN_IF_ERROR(store.Execute(Format(
          "CREATE TABLE IF NOT EXISTS {} (key TEXT PRIMARY KEY, record BLOB NOT NULL)", table)));
    }
    return store.Execute(Format("PRAGMA user_version = {}", kFormatVersion));
  }));
  return store;
}

template <typename Record>
Status Store::ReadTable(const char* table, std::vector<Record>& records) {
  return Execute(
      Format("SELECT record FROM {} ORDER BY rowid", table), {},
      [&](std::string_view bytes) -> Status {
        if (records.emplace_back().ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
          return OkStatus();
        }
        return Corrupt("{} has a damaged record in '{}'", path_, table).Id("state.corrupt");
      });
}

StatusOr<Records> Store::Read(const std::string& path) {
  Records records;
  // Not by opening it: closing any descriptor of the file would drop this process's SQLite locks.
  if (access(path.c_str(), R_OK) != 0) {
    if (errno == ENOENT) return records;
    return SystemError("cannot read {}", path);
  }
  // Writable only so that SQLite can finish rolling back a write that a crash cut short.
  ASSIGN_OR_RETURN(Store store, Connect(path, SQLITE_OPEN_READWRITE));
  RETURN_IF_ERROR(store.Execute("BEGIN"));
  ASSIGN_OR_RETURN(const int version, store.FormatVersion());
  if (version == 0) return records;
  std::vector<stored::Node> nodes;
  std::vector<stored::Journal> journals;
  RETURN_IF_ERROR(store.ReadTable("node", nodes));
  RETURN_IF_ERROR(store.ReadTable("journal", journals));
  RETURN_IF_ERROR(store.ReadTable("generations", records.generations));
  RETURN_IF_ERROR(store.ReadTable("trees", records.trees));
  RETURN_IF_ERROR(store.ReadTable("evidence", records.evidence));
  if (!nodes.empty()) records.node = nodes.front();
  if (!journals.empty()) records.journal = journals.front();
  return records;
}

Status Store::Execute(const std::string& sql, const std::vector<std::string>& values,
                      const std::function<Status(std::string_view)>& on_row) {
  sqlite3_stmt* raw = nullptr;
  sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &raw, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(raw, sqlite3_finalize);
  if (raw == nullptr) return DatabaseError(database_.get(), path_);
  int index = 0;
  for (const std::string& value : values) {
    sqlite3_bind_blob64(raw, ++index, value.data(), value.size(), SQLITE_STATIC);
  }
  int result = SQLITE_OK;
  while ((result = sqlite3_step(raw)) == SQLITE_ROW && on_row) {
    const auto* bytes = static_cast<const char*>(sqlite3_column_blob(raw, 0));
    RETURN_IF_ERROR(on_row({bytes, static_cast<size_t>(sqlite3_column_bytes(raw, 0))}));
  }
  if (result != SQLITE_DONE && result != SQLITE_ROW) return DatabaseError(database_.get(), path_);
  return OkStatus();
}

Status Store::Atomically(const std::function<Status()>& body) {
  RETURN_IF_ERROR(Execute("BEGIN IMMEDIATE"));
  Status result = body();
  if (result.ok()) result = Execute("COMMIT");
  // It fails only where SQLite has rolled back already.
  if (!result.ok()) Execute("ROLLBACK").IgnoreError();
  return result;
}

Status Store::PutRecord(const char* table, const std::string& key,
                        const google::protobuf::Message& record) {
  return Execute(Format("INSERT INTO {} VALUES (CAST(?1 AS TEXT), ?2) "
                        "ON CONFLICT (key) DO UPDATE SET record = ?2",
                        table),
                 {key, record.SerializeAsString()});
}

Status Store::Put(const stored::Node& node) { return PutRecord("node", "node", node); }
Status Store::Put(const stored::Journal& journal) { return PutRecord("journal", "open", journal); }
Status Store::Put(const stored::Tree& tree) { return PutRecord("trees", tree.folder(), tree); }

Status Store::Put(const stored::Generation& generation) {
  return PutRecord("generations", std::to_string(generation.number()), generation);
}

Status Store::ReplaceEvidence(const std::vector<stored::Evidence>& evidence) {
  RETURN_IF_ERROR(Execute("DELETE FROM evidence"));
  for (const stored::Evidence& one : evidence) {
    RETURN_IF_ERROR(PutRecord("evidence", one.check().id() + " " + one.check().subject(), one));
  }
  return OkStatus();
}

Status Store::DeleteGeneration(uint32_t number) {
  return Execute("DELETE FROM generations WHERE key = CAST(?1 AS TEXT)", {std::to_string(number)});
}

Status Store::DeleteTree(const std::string& folder) {
  return Execute("DELETE FROM trees WHERE key = CAST(?1 AS TEXT)", {folder});
}

Status Store::CopyTo(const std::string& path) {
  return Execute("VACUUM INTO CAST(?1 AS TEXT)", {path});
}

Status Store::ClearJournal() { return Execute("DELETE FROM journal"); }

}  // namespace gpuform
