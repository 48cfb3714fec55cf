#include "controller/records/sql.h"

#include <charconv>

#include "common/text.h"

namespace gpuform::controller {
namespace {

// SQLite's time to prepare a statement grows with the square of its parameters.
constexpr size_t kRowsInOneInsert = 100;

class SqliteFile : public Sql {
 public:
  explicit SqliteFile(Database database) : database_(std::move(database)) {}

  const std::string& name() const override { return database_.path(); }
  Error Damaged(const std::string& what) const override { return database_.Damaged(what); }

  Status Atomically(const std::function<Status()>& body) override {
    return database_.Atomically(body);
  }

  // A savepoint begins a transaction with no write lock, and nests inside a running one.
  Status Consistently(const std::function<Status()>& body) override {
    RETURN_IF_ERROR(database_.Execute("SAVEPOINT reading"));
    Status result = body();
    result.Update(database_.Execute("RELEASE reading"));
    return result;
  }

 private:
  Status Run(const std::string& sql, const Values& values, const RowHandler& on_row) override {
    return database_.Execute(sql, values, on_row);
  }

  Database database_;
};

}  // namespace

StatusOr<uint64_t> Sql::Number(const std::string& sql, const Values& values) {
  uint64_t number = 0;
  RETURN_IF_ERROR(Run(sql, values, [&](const Row& row) {
    number = ParseNumber(row[0]).value_or(0);
    return OkStatus();
  }));
  return number;
}

Status Sql::Insert(const std::string& table, const std::vector<Values>& rows,
                   const std::string& clause) {
  for (size_t first = 0; first < rows.size(); first += kRowsInOneInsert) {
    Strings tuples;
    Values values;
    for (size_t i = first; i < std::min(rows.size(), first + kRowsInOneInsert); ++i) {
      Strings parameters;
      for (const Value& value : rows[i]) {
        values.push_back(value);
        parameters.push_back(Format("?{}", values.size()));
      }
      tuples.push_back(Format("({})", Join(parameters)));
    }
    RETURN_IF_ERROR(
        Execute(Format("INSERT INTO {} VALUES {} {}", table, Join(tuples), clause), values));
  }
  return OkStatus();
}

int64_t ColumnNumber(std::string_view column) {
  int64_t number = 0;
  std::from_chars(column.begin(), column.end(), number);
  return number;
}

StatusOr<std::unique_ptr<Sql>> OpenSqlite(const std::string& path, std::string fix_if_damaged) {
  ASSIGN_OR_RETURN(Database database, Database::Open(path, true, std::move(fix_if_damaged)));
  return std::unique_ptr<Sql>(std::make_unique<SqliteFile>(std::move(database)));
}

}  // namespace gpuform::controller
