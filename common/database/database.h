// One SQLite file. Use it from one thread at a time; other processes may have it open too.
#pragma once

#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "common/status.h"

struct sqlite3;

namespace gpuform {

class Database {
 public:
  // A statement's parameter. A string_view is bound as a blob.
  using Value = std::variant<int64_t, std::string_view>;
  // A result's columns as bytes, with numbers in decimal. The views are valid only during `on_row`.
  using Row = std::vector<std::string_view>;

  // `fix_if_damaged` is the fix that errors carry when the file is corrupt. The path ":memory:"
  // opens a database that is never written to disk.
  static StatusOr<Database> Open(const std::string& path, bool create, std::string fix_if_damaged);

  const std::string& path() const { return path_; }

  // Runs one statement, whose ?1, ?2 and so on are `values`.
  Status Execute(const std::string& sql, const std::vector<Value>& values = {},
                 const std::function<Status(const Row&)>& on_row = nullptr);
  // Runs a query, and returns the first column of its last row, or 0 if it has no row.
  StatusOr<uint64_t> Number(const std::string& sql, const std::vector<Value>& values = {});
  // Runs `body` in a transaction. After success all that it wrote survives a power cut; after
  // failure none of it is there. A nested call joins the outer transaction.
  Status Atomically(const std::function<Status()>& body);

  // The state.corrupt error for this file, for a caller that finds a row it cannot parse.
  Error Damaged(const std::string& what) const;

 private:
  Database(sqlite3* database, std::string path, std::string fix_if_damaged);
  Error LastError() const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
  std::string path_;
  std::string fix_if_damaged_;
};

}  // namespace gpuform
