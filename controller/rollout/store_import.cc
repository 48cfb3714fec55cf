// Copying a state folder's records into the shared ones. Each rollout and each page of history is a
// transaction of its own, so that running rollouts never wait long for the write lock. A rollout is
// known again by its token, and a line by its key.
#include <deque>

#include "controller/rollout/store.h"

namespace gpuform::controller {
namespace {

constexpr int64_t kLinesInOneImport = 1000;

}  // namespace

StatusOr<RolloutStore::Imported> RolloutStore::Import(RolloutStore& folder) {
  RETURN_IF_ERROR(RequireKey());
  Imported imported;
  // The folder's write lock keeps a rollout from being begun or resumed there meanwhile.
  RETURN_IF_ERROR(folder.Atomically([&]() -> Status {
    ASSIGN_OR_RETURN(const std::vector<uint32_t> open, folder.OpenIds());
    for (const uint32_t id : open) {
      ASSIGN_OR_RETURN(const bool live, folder.IsLive(id));
      if (!live) continue;
      return Refused("rollout {} of {} is running", id, folder.folder_)
          .Id(FindingId::kRolloutHeld)
          .Fix("Let it end, or interrupt it with Ctrl-C. It can be resumed after the import.");
    }
    RETURN_IF_ERROR(ImportRetention(folder));
    ASSIGN_OR_RETURN(const auto ids, ImportRollouts(folder, imported));
    ASSIGN_OR_RETURN(imported.history_lines, ImportHistory(folder, ids));
    return folder.sql_->Execute(
        "SELECT playbook, record FROM policies", {}, [&](const Sql::Row& row) {
          return sql_->Insert("policies", {{row[0], row[1]}}, "ON CONFLICT DO NOTHING");
        });
  }));
  // Last, since it lets the folder's nodes move to these records.
  RETURN_IF_ERROR(sql_->Insert("former_records", {{folder.mark_.id()}}, "ON CONFLICT DO NOTHING"));
  RETURN_IF_ERROR(ReadMark());
  return imported;
}

// What the folder was told to keep must not expire here, unless the team has chosen a shorter time.
Status RolloutStore::ImportRetention(RolloutStore& folder) {
  ASSIGN_OR_RETURN(const auto theirs, folder.Retention());
  ASSIGN_OR_RETURN(const auto own, Retention());
  const bool is_longer = own && *own >= kDefaultRetention && (!theirs || *theirs > *own);
  return is_longer ? SetRetention(theirs) : OkStatus();
}

StatusOr<std::map<uint32_t, uint32_t>> RolloutStore::ImportRollouts(RolloutStore& folder,
                                                                    Imported& imported) {
  std::map<uint32_t, uint32_t> ids;
  const auto copy = [&](const Sql::Row& row) {
    const auto old_id = static_cast<uint32_t>(ColumnNumber(row[0]));
    ASSIGN_OR_RETURN(Rollout rollout, folder.Load(old_id));
    return Atomically([&] {
      RETURN_IF_ERROR(RequireKey());
      ASSIGN_OR_RETURN(ids[old_id], IdOfToken(rollout.order.token()));
      if (ids[old_id] != 0) return OkStatus();
      // The epoch comes along, since the nodes remember it.
      ASSIGN_OR_RETURN(rollout.id, AddRollout(rollout.order, ColumnNumber(row[1]),
                                              static_cast<uint32_t>(ColumnNumber(row[2]))));
      ids[old_id] = imported.rollouts[old_id] = rollout.id;
      return WriteWhole(rollout);
    });
  };
  RETURN_IF_ERROR(folder.sql_->Execute("SELECT id, at, epoch FROM rollouts ORDER BY id", {}, copy));
  return ids;
}

StatusOr<size_t> RolloutStore::ImportHistory(RolloutStore& folder,
                                             const std::map<uint32_t, uint32_t>& ids) {
  int64_t after = 0;
  // A deque, so that the rows' views stay valid as it grows.
  std::deque<std::pair<Line, RecordCodec::Columns>> page;
  std::vector<Sql::Values> rows;
  const auto add_row = [&](const Sql::Row& row) {
    auto& [line, columns] = page.emplace_back();
    ASSIGN_OR_RETURN(line, folder.ReadLine(row));
    // A line may have outlived its rollout, whose number would mean another one here.
    const auto id = ids.find(line.entry.rollout());
    line.entry.set_rollout(id == ids.end() ? 0 : id->second);
    ASSIGN_OR_RETURN(columns, codec_.Encode(line.entry, "line " + line.key));
    rows.push_back({line.key, line.entry.host(), line.at, columns.record, columns.sealed});
    after = line.id;
    return OkStatus();
  };
  size_t added = 0;
  const auto count_row = [&](const Sql::Row&) {
    ++added;
    return BeginWriting(0);
  };
  const auto copy_page = [&] {
    rows.clear();
    page.clear();
    RETURN_IF_ERROR(RequireKey());
    RETURN_IF_ERROR(folder.sql_->Execute(
        Format("SELECT {} FROM history WHERE id > ?1 ORDER BY id LIMIT ?2", kLineColumns),
        {after, kLinesInOneImport}, add_row));
    ASSIGN_OR_RETURN(const uint64_t last, sql_->Number("SELECT max(id) FROM history"));
    RETURN_IF_ERROR(
        sql_->Insert("history (key, host, at, record, sealed)", rows, "ON CONFLICT DO NOTHING"));
    return sql_->Execute("SELECT id FROM history WHERE id > ?1", {static_cast<int64_t>(last)},
                         count_row);
  };
  do {
    RETURN_IF_ERROR(Atomically(copy_page));
  } while (!rows.empty());
  return added;
}

}  // namespace gpuform::controller
