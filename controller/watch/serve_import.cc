#include "controller/watch/serve_import.h"

#include <deque>

#include "common/folder.h"
#include "controller/records/schema.h"
#include "controller/watch/report_seal.h"
#include "controller/watch/serve_file.h"

namespace gpuform::controller {
namespace {

struct ImportedTable {
  const char* name;
  const char* columns;
  // Which of those columns are numbers: a 'n' for each that is, and a 'b' for each that is not.
  std::string_view types;
  // Set for the table whose rows are a host's name and its report.
  const ReportSeal* seal = nullptr;
};

// Copies the rows that are new, and returns how many they were. It reads a few at a time, so that a
// `serve` that still uses the file is not kept waiting.
StatusOr<uint64_t> ImportTable(const ImportedTable& table, Sql& file, Sql& shared) {
  const std::string count = Format("SELECT count(*) FROM serve_{}", table.name);
  ASSIGN_OR_RETURN(const uint64_t before, shared.Number(count));
  for (int64_t last_row = 0;;) {
    std::deque<std::string> texts;
    std::vector<Sql::Values> rows;
    const auto read_row = [&](const Sql::Row& row) -> Status {
      last_row = ColumnNumber(row.back());
      if (table.seal != nullptr) {
        const std::string& host = texts.emplace_back(row[0]);
        ASSIGN_OR_RETURN(texts.emplace_back(), table.seal->Seal(host, row[1]));
        rows.push_back({host, texts.back()});
        return OkStatus();
      }
      Sql::Values& values = rows.emplace_back();
      for (size_t column = 0; column < table.types.size(); ++column) {
        const std::string_view text = texts.emplace_back(row[column]);
        values.push_back(table.types[column] == 'n' ? Sql::Value(ColumnNumber(text)) : text);
      }
      return OkStatus();
    };
    RETURN_IF_ERROR(
        file.Execute(Format("SELECT {}, rowid FROM {} WHERE rowid > ?1 ORDER BY rowid LIMIT 1000",
                            table.columns, table.name),
                     {last_row}, read_row));
    if (rows.empty()) break;
    RETURN_IF_ERROR(shared.Atomically([&] {
      return shared.Insert(Format("serve_{} ({})", table.name, table.columns), rows,
                           "ON CONFLICT DO NOTHING");
    }));
  }
  ASSIGN_OR_RETURN(const uint64_t after, shared.Number(count));
  return after - std::min(before, after);
}

}  // namespace

StatusOr<uint64_t> ImportServeFile(const std::string& folder, const RecordsPlace& place) {
  if (!Exists(ServeFilePath(folder))) return 0;
  ASSIGN_OR_RETURN(const auto file, OpenServeFile(folder));
  ASSIGN_OR_RETURN(const auto shared, OpenSharedDatabase(place.url));
  ASSIGN_OR_RETURN(
      const uint64_t events,
      ImportTable({"events", "host, at, number, kind, summary", "bnnbb"}, *file, *shared));
  RETURN_IF_ERROR(
      ImportTable({"hosts", "name, state, since, heard_at", "bnnn"}, *file, *shared).status());
  const ReportSeal seal(place.folder);
  RETURN_IF_ERROR(ImportTable({"told", "name, record", "bb", &seal}, *file, *shared).status());
  // With the alerts that stand, the first `serve` on the database does not send them again.
  RETURN_IF_ERROR(file->Execute("SELECT record FROM alerts", {}, [&](const Sql::Row& row) {
    return shared->Execute(
        "INSERT INTO serve_alerts SELECT '', 1, '', ?1 WHERE NOT EXISTS (SELECT 1 FROM "
        "serve_alerts)",
        {row[0]});
  }));
  return events;
}

}  // namespace gpuform::controller
