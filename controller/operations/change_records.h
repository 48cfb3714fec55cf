// The records in which a command that changes hosts works. The command opens them before it
// connects to any host, so that it fails with nothing touched if they cannot be used.
#pragma once

#include "controller/operations/user_interface.h"
#include "controller/rollout/store.h"

namespace gpuform::controller {

struct ChangeRecords {
  RolloutStore store;
  // The records that nodes are told to remember, and those from which they may move. It has none if
  // the nodes are to stay in the records that they are in.
  v1::ReserveRequest reservation;
};

// The shared database if there is one, for which this controller must have the key. Otherwise the
// state folder.
StatusOr<ChangeRecords> OpenChangeRecords();

// For --without-database: the shared database if it can be used, and otherwise the state folder,
// of which the nodes are then not told.
StatusOr<ChangeRecords> OpenChangeRecordsOrFolder(UserInterface& user);

// What a rollout of `store` tells the nodes, but for its id and epoch.
v1::ReserveRequest ReservationFor(const RolloutStore& store);

// Whether the rollout has a controller that is alive. After a kill that takes until its lease has
// lapsed, which the user is told.
StatusOr<bool> HasLiveController(uint32_t id, RolloutStore& store, Progress& progress);

}  // namespace gpuform::controller
