// What commands share: the controller's folders, and the hosts that the options name.
#pragma once

#include "controller/cli/console.h"
#include "controller/cli/options.h"

namespace gpuform {

inline constexpr char kDefaultInventory[] = "inventory.yaml";

// $GPUFORM_STATE, else the XDG state folder.
std::string StateFolder();
std::string CacheFolder();
// user@host.
std::string Actor();

// The inventory that the options name, or one of just this machine under --local.
StatusOr<Inventory> LoadInventory(const Options& options);

// Connects to `hosts`, of which there must be some.
StatusOr<std::unique_ptr<Fleet>> Connect(const std::vector<Host>& hosts, const Options& options,
                                         bool changing, Console& console);

}  // namespace gpuform
