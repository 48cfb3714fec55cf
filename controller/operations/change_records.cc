#include "controller/operations/change_records.h"

#include "controller/operations/workspace.h"

namespace gpuform::controller {

v1::ReserveRequest ReservationFor(const RolloutStore& store) {
  v1::ReserveRequest reservation;
  *reservation.mutable_records() = store.mark();
  reservation.mutable_moves_from()->Assign(store.former_ids().begin(), store.former_ids().end());
  return reservation;
}

StatusOr<ChangeRecords> OpenChangeRecords() {
  StatusOr<RolloutStore> store = RolloutStore::Open(PlaceOfRecords());
  if (IdOf(store.status()) == FindingId::kRecordsUnreachable) {
    return Error(store.status())
        .Fix(
            "No host was touched. Try again when the database answers. One host can be repaired "
            "meanwhile: `gpuform repair HOST --without-database`.");
  }
  RETURN_IF_ERROR(store.status());
  RETURN_IF_ERROR(store->RequireKey());
  v1::ReserveRequest reservation = ReservationFor(*store);
  return ChangeRecords{*std::move(store), std::move(reservation)};
}

StatusOr<ChangeRecords> OpenChangeRecordsOrFolder(UserInterface& user) {
  std::string why = "GPUFORM_DATABASE is not set";
  if (PlaceOfRecords().shared()) {
    StatusOr<ChangeRecords> shared = OpenChangeRecords();
    // A database that answers knows the budget, so a fault of this controller's is to be mended.
    if (IdOf(shared.status()) != FindingId::kRecordsUnreachable) return shared;
    why = MessageOf(shared.status());
  }
  ASSIGN_OR_RETURN(RolloutStore store, RolloutStore::Open({.folder = StateFolder()}));
  user.progress().PrintLine(Format(
      "warning: going on without the database: {}\n"
      "  The fleet's budget is not known, so this host may be the last that serves.\n"
      "  The repair is recorded in {}, where the database's `rollout` commands do not see it.\n"
      "  If it fails, repeat this command. Later, `gpuform records import` adds it to the history.",
      why, StateFolder()));
  return ChangeRecords{std::move(store)};
}

StatusOr<bool> HasLiveController(uint32_t id, RolloutStore& store, Progress& progress) {
  return store.IsProvenLive(id, [&](std::chrono::seconds left) {
    progress.PrintLine(
        Format("the controller of rollout {} is silent; waiting up to {} s for its lease to lapse",
               id, left.count()));
  });
}

}  // namespace gpuform::controller
