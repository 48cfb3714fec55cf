// A rollout in words and rows.
#pragma once

#include "controller/rollout/rollout.h"

namespace gpuform::controller {

// As in "running" or "rolled_back". `live` says whether it has a controller.
std::string StateOf(const Schedule& schedule, bool live);
// As in "waiting" or "soaking".
std::string StateOf(const Turn& turn);
// "canary", "wave 2", or nothing.
std::string PlaceOf(const Turn& turn);

// It changes one host at most, and has no drain or soak, so there is nothing to tell of turns.
bool IsSolitary(const Schedule& schedule);

// A line for the whole, and a row for each host.
Strings StatusTable(const Rollout& rollout, bool live, int64_t now);
// The same, but hosts that stand alike share a row.
Strings LiveTable(const Rollout& rollout, int64_t now);
// A line for the hosts of each new place, state or reason to wait. `before` may be empty.
Strings News(const Schedule& before, const Schedule& after);
// The order in which hosts will go if all goes well. Empty if there is nothing to tell.
std::string OrderText(const Schedule& schedule);

// Pads the cells so that they form columns.
Strings Columns(const std::vector<Strings>& rows);

}  // namespace gpuform::controller
