#include "common/database/database.h"

#include <sqlite3.h>

#include <array>

#include "common/folder.h"
#include "common/text.h"

namespace gpuform {

constexpr int kBusyMilliseconds = 30000;

Database::Database(sqlite3* database, std::string path, std::string fix_if_damaged)
    : database_(database, sqlite3_close),
      path_(std::move(path)),
      fix_if_damaged_(std::move(fix_if_damaged)) {}

StatusOr<Database> Database::Open(const std::string& path, bool create,
                                  std::string fix_if_damaged) {
  sqlite3* raw = nullptr;
  const int opened = sqlite3_open_v2(
      path.c_str(), &raw, SQLITE_OPEN_READWRITE | (create ? SQLITE_OPEN_CREATE : 0), nullptr);
  Database database(raw, path, std::move(fix_if_damaged));
  if (opened != SQLITE_OK) return database.LastError();
  sqlite3_busy_timeout(raw, kBusyMilliseconds);
  // Not WAL: that would make even a reader write files.
  RETURN_IF_ERROR(database.Execute("PRAGMA synchronous = EXTRA"));
  return database;
}

Error Database::Damaged(const std::string& what) const {
  return Corrupt("{} is damaged: {}", path_, what)
      .Id(FindingId::kStateCorrupt)
      .Fix("{}", fix_if_damaged_);
}

Error Database::LastError() const {
  const int number = errno;
  const int code = sqlite3_errcode(database_.get());
  const std::string message = sqlite3_errmsg(database_.get());
  if (code == SQLITE_FULL) return ErrnoError(ENOSPC, "cannot write " + path_);
  // SQLite's own words are only "disk I/O error".
  if (code == SQLITE_IOERR && Contains(std::array{ENOSPC, EDQUOT, EROFS, EIO}, number))
    return ErrnoError(number, "cannot use " + path_);
  // SQLite does not say why it cannot create its journal, so create a file there to learn the
  // reason.
  if (code == SQLITE_CANTOPEN) {
    const Status made = PendingFile::Create(path_, 0600).status();
    if (IdOf(made) == FindingId::kDiskFull) return Error(made);
  }
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB) return Damaged(message);
  return Failed("cannot use {}: {}", path_, message);
}

Status Database::Execute(const std::string& sql, const std::vector<Value>& values,
                         const std::function<Status(const Row&)>& on_row) {
  errno = 0;
  sqlite3_stmt* raw = nullptr;
  sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &raw, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(raw, sqlite3_finalize);
  if (raw == nullptr) return LastError();
  int index = 0;
  for (const Value& value : values) {
    if (const auto* bytes = std::get_if<std::string_view>(&value)) {
      // A null pointer would bind NULL.
      sqlite3_bind_blob64(raw, ++index, bytes->empty() ? "" : bytes->data(), bytes->size(),
                          SQLITE_STATIC);
    } else {
      sqlite3_bind_int64(raw, ++index, std::get<int64_t>(value));
    }
  }
  int result = SQLITE_OK;
  while ((result = sqlite3_step(raw)) == SQLITE_ROW) {
    Row row;
    for (int column = 0; column < sqlite3_column_count(raw); ++column) {
      const auto* bytes = static_cast<const char*>(sqlite3_column_blob(raw, column));
      row.emplace_back(bytes, static_cast<size_t>(sqlite3_column_bytes(raw, column)));
    }
    if (on_row) RETURN_IF_ERROR(on_row(row));
  }
  if (result != SQLITE_DONE) return LastError();
  return OkStatus();
}

StatusOr<uint64_t> Database::Number(const std::string& sql, const std::vector<Value>& values) {
  uint64_t number = 0;
  RETURN_IF_ERROR(Execute(sql, values, [&](const Row& row) {
    number = ParseNumber(row[0]).value_or(0);
    return OkStatus();
  }));
  return number;
}

Status Database::Atomically(const std::function<Status()>& body) {
  if (sqlite3_get_autocommit(database_.get()) == 0) return body();
  RETURN_IF_ERROR(Execute("BEGIN IMMEDIATE"));
  Status result = body();
  if (result.ok()) {
    result = Execute("COMMIT");
    // Only the sync of the folder failed. Other readers already see the commit, so try that sync
    // again before calling it a failure.
    if (sqlite3_extended_errcode(database_.get()) == SQLITE_IOERR_DIR_FSYNC)
      result = SyncFolder(Parent(path_));
  }
  // The rollback fails only if SQLite has rolled back already.
  if (!result.ok()) Execute("ROLLBACK").IgnoreError();
  return result;
}

}  // namespace gpuform
