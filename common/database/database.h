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
  // Bytes are bound as a blob.
  using Value = std::variant<int64_t, std::string_view>;
  // Each column as bytes, a number in decimal. They last until the call returns.
  using Row = std::vector<std::string_view>;

  // `if_damaged` is the fix that an error gives when the file is corrupt. The path ":memory:"
  // makes one that is never written.
  static StatusOr<Database> Open(const std::string& path, bool create, std::string if_damaged);

  const std::string& path() const { return path_; }

  // Runs one statement, whose ?1, ?2 and so on are `values`.
  Status Execute(const std::string& sql, const std::vector<Value>& values = {},
                 const std::function<Status(const Row&)>& on_row = nullptr);
  // The first column of the last row, or 0 if there is none.
  StatusOr<uint64_t> Number(const std::string& sql, const std::vector<Value>& values = {});
  // After success all that `body` wrote survives a power cut; after failure none of it is there.
  // Inside another such call it only runs `body`.
  Status Atomically(const std::function<Status()>& body);

  Error Damaged(const std::string& what) const;

 private:
  Database(sqlite3* database, std::string path, std::string if_damaged);
  Error LastError() const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
  std::string path_;
  std::string if_damaged_;
};

}  // namespace gpuform
