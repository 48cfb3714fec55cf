// The fleet in Prometheus's text format. deploy/gpuform-alerts.yml has rules for it.
#pragma once

#include "controller/watch/notifier.h"

namespace gpuform::controller {

// How `gpuform serve` itself is doing.
struct ServeHealth {
  // Null without a webhook.
  const WebhookCounts* webhook = nullptr;
  bool store_failing = false;
  bool inventory_failing = false;
  // How many others run on its database.
  size_t peers = 0;
};

// `moving` are the hosts that a rollout has out of service.
std::string MetricsText(const FleetState& fleet, const std::set<std::string>& moving,
                        const ServeHealth& health);

}  // namespace gpuform::controller
