// Where a command runs: the controller's folders, its user, and the inventory.
#pragma once

#include "controller/operations/options.h"
#include "controller/playbook/inventory.h"
#include "controller/records/place.h"

namespace gpuform::controller {

inline constexpr char kDefaultInventory[] = "inventory.yaml";

// Holds the certificate authority and the rollouts: $GPUFORM_STATE, else the XDG state folder.
std::string StateFolder();
// The state folder, and $GPUFORM_DATABASE.
RecordsPlace PlaceOfRecords();
// Holds the downloads.
std::string CacheFolder();
// Who runs this command, as user@host. Under sudo it is the user who ran sudo.
std::string Actor();

// The inventory that the options name, or one of just this machine under --local.
StatusOr<Inventory> LoadInventory(const Options& options);
// The hosts of that inventory that `options.hosts` selects. There may be none.
StatusOr<std::vector<Host>> SelectHosts(const Options& options);

}  // namespace gpuform::controller
