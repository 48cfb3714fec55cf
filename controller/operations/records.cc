#include "controller/operations/records.h"

#include "common/folder.h"
#include "controller/operations/workspace.h"
#include "controller/watch/serve_import.h"

namespace gpuform::controller {
namespace {

StatusOr<RolloutStore> OpenWritable(const RecordsPlace& place) {
  ASSIGN_OR_RETURN(RolloutStore store, RolloutStore::Open(place));
  RETURN_IF_ERROR(store.unsaved());
  return store;
}

}  // namespace

StatusOr<RecordsInfo> ReadRecordsInfo() {
  ASSIGN_OR_RETURN(RolloutStore store, OpenWritable(PlaceOfRecords()));
  RecordsInfo info = {.mark = store.mark(), .imported_ids = store.former_ids()};
  ASSIGN_OR_RETURN(info.open_rollouts, store.OpenIds());
  ASSIGN_OR_RETURN(info.retention, store.Retention());
  info.key = store.RequireKey();
  if (IdOf(info.key) != FindingId::kRecordsKey) RETURN_IF_ERROR(info.key);
  return info;
}

StatusOr<ImportResult> ImportRecords(const std::string& folder) {
  const RecordsPlace place = PlaceOfRecords();
  if (!place.shared()) {
    return Invalid("there is no database to import into")
        .Fix("Set GPUFORM_DATABASE to its URL, such as postgresql://db.example.com/gpuform.");
  }
  ImportResult result = {.folder = folder.empty() ? place.folder : folder};
  const bool has_rollouts = Exists(result.folder + "/rollouts.db");
  if (!has_rollouts && !Exists(result.folder + "/serve.db")) {
    return Invalid("{} has no rollouts.db or serve.db", result.folder)
        .Fix("Name the state folder that has the records.");
  }
  ASSIGN_OR_RETURN(RolloutStore shared, RolloutStore::Open(place));
  result.place = shared.mark().place();
  if (has_rollouts) {
    ASSIGN_OR_RETURN(RolloutStore source, OpenWritable({result.folder}));
    ASSIGN_OR_RETURN(result.rollouts, shared.Import(source));
    ASSIGN_OR_RETURN(const std::vector<uint32_t> open, shared.OpenIds());
    for (const auto& [old_id, id] : result.rollouts.rollouts) {
      if (Contains(open, id)) result.open_rollouts.push_back(id);
    }
  }
  ASSIGN_OR_RETURN(result.events, ImportServeFile(result.folder, place));
  return result;
}

StatusOr<RolloutStore::Pruned> KeepRecords(std::optional<std::chrono::seconds> retention,
                                           UserInterface& user) {
  ASSIGN_OR_RETURN(RolloutStore store, OpenWritable(PlaceOfRecords()));
  ASSIGN_OR_RETURN(const auto before, store.Retention());
  if (retention && (!before || *retention < *before)) {
    const auto days = std::chrono::floor<std::chrono::days>(*retention).count();
    ASSIGN_OR_RETURN(const bool agreed,
                     user.Confirm(Format("Delete the history in {} once it is {} old?",
                                         store.mark().place(), Count(days, "day"))));
    if (!agreed) return Refused("nothing was changed");
  }
  RETURN_IF_ERROR(store.SetRetention(retention));
  return store.Prune();
}

}  // namespace gpuform::controller
