// The commands that look after the controller's records themselves.
#pragma once

#include "controller/operations/user_interface.h"
#include "controller/rollout/store.h"

namespace gpuform::controller {

struct RecordsInfo {
  v1::RecordsMark mark;
  Strings imported_ids;
  std::vector<uint32_t> open_rollouts;
  // Unset means for ever.
  std::optional<std::chrono::seconds> retention;
  // records.key if this controller can only watch and pause.
  Status key;
};

StatusOr<RecordsInfo> ReadRecordsInfo();

struct ImportResult {
  std::string folder;
  // The database.
  std::string place;
  RolloutStore::Imported rollouts;
  // The new numbers of the imported rollouts that are open.
  std::vector<uint32_t> open_rollouts;
  uint64_t events = 0;
};

// Copies the records of `folder`, or else of the state folder, into the shared database.
StatusOr<ImportResult> ImportRecords(const std::string& folder);

// Sets how long the history is kept, and deletes what is older. Asks first if that is shorter than
// before.
StatusOr<RolloutStore::Pruned> KeepRecords(std::optional<std::chrono::seconds> retention,
                                           UserInterface& user);

}  // namespace gpuform::controller
