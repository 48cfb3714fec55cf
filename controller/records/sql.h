// SQL over either engine of the records: an SQLite file, or PostgreSQL. Use an object from one
// thread at a time.
//
// Statements are written in what the two dialects share, with ?1, ?2 for parameters. A column holds
// bytes (BLOB) or a 64-bit number (INTEGER), so write `open = 1`, and ON CONFLICT for REPLACE.
//
// With PostgreSQL, any call may fail as Unavailable, with records.unreachable. The next call
// outside a transaction connects again. Such a failure may have lost only the answer to a commit,
// so write each transaction so that it is safe to repeat.
#pragma once

#include "common/database/database.h"

namespace gpuform::controller {

class Sql {
 public:
  using Value = Database::Value;
  using Values = std::vector<Value>;
  using Row = Database::Row;
  using RowHandler = std::function<Status(const Row&)>;

  virtual ~Sql() = default;

  // For messages: the file's path, or the database's server and name. It has no password.
  virtual const std::string& name() const = 0;

  // Runs one statement. `on_row` may run others.
  Status Execute(const std::string& sql, const Values& values = {},
                 const RowHandler& on_row = nullptr) {
    return Run(sql, values, on_row);
  }
  // Runs a query, and returns the first column of its last row, or 0 if it has no row.
  StatusOr<uint64_t> Number(const std::string& sql, const Values& values = {});
  // Runs "INSERT INTO `table` VALUES `rows` `clause`", with few round trips. No two of the rows may
  // conflict with each other.
  Status Insert(const std::string& table, const std::vector<Values>& rows,
                const std::string& clause = "");

  // Runs `body` in a transaction, while no other Atomically runs on any machine. After success all
  // that it wrote survives a power cut. A nested call joins the outer transaction. `body` must not
  // wait for anything slow, and must return the first error that a statement gives it.
  virtual Status Atomically(const std::function<Status()>& body) = 0;
  // Runs `body`, which only reads, on one snapshot of the records. It joins a running transaction.
  virtual Status Consistently(const std::function<Status()>& body) = 0;

  // The state.corrupt error, for a caller that finds a row it cannot parse.
  virtual Error Damaged(const std::string& what) const = 0;

 private:
  virtual Status Run(const std::string& sql, const Values& values, const RowHandler& on_row) = 0;
};

// The number in a result's column. 0 for NULL.
int64_t ColumnNumber(std::string_view column);

// Opens or creates an SQLite file. The arguments are those of Database::Open.
StatusOr<std::unique_ptr<Sql>> OpenSqlite(const std::string& path, std::string fix_if_damaged);

}  // namespace gpuform::controller
