// `gpuform serve`: joins the streams from the agents, the monitor and the dashboard.
#pragma once

#include <functional>

#include "controller/operations/options.h"
#include "controller/operations/user_interface.h"
#include "controller/rollout/rollout.h"

namespace gpuform::controller {

struct ServeCallbacks {
  // Gives the JSON of a rollout for the dashboard.
  std::function<std::string(const Rollout&, bool live)> render_rollout;
  // Called once the dashboard listens.
  std::function<void(const std::string& url, size_t hosts)> on_ready;
};

// Watches the selected hosts until SIGTERM or SIGINT. Call it before any thread is started.
Status ServeFleet(const Options& options, UserInterface& user, const ServeCallbacks& callbacks);

}  // namespace gpuform::controller
