// Small schedules for the tests of the scheduler and of its neighbours. Hosts are h1, h2 and so on.
#pragma once

#include "common/format.h"
#include "controller/rollout/scheduler.h"

namespace gpuform::controller {

// One host of each of `kinds`, all about to be staged for a restart, under one budget.
inline Schedule ScheduleOf(const Strings& kinds, uint32_t max_unavailable) {
  Schedule schedule = {.canaries = 1, .hosts_at_once = 32};
  schedule.budgets.push_back(
      {.name = "max_unavailable", .limit = max_unavailable, .counts_down_hosts = true});
  for (const std::string& kind : kinds) {
    schedule.hosts.push_back({.name = Format("h{}", schedule.hosts.size() + 1),
                              .kind = kind,
                              .budgets = {0},
                              .impact = Impact::kDisruptive,
                              .phase = Phase::kStaging});
  }
  return schedule;
}

// As a playbook with no `rollout` section gives it, once its hosts have been staged.
inline Schedule DefaultSchedule(size_t hosts) {
  Schedule schedule = ScheduleOf(Strings(hosts), 1);
  schedule.budgets[0].counts_down_hosts = false;
  for (HostProgress& host : schedule.hosts) {
    host.pool = 1;
    host.phase = Phase::kQueued;
  }
  return schedule;
}

inline void MakeBystander(HostProgress& host) {
  host.phase = Phase::kBystander;
  host.impact = Impact::kStaysInService;
}

// The hosts as their switches begin, and then why the rollout stops, if it does.
inline Strings PredictedSwitches(const Schedule& schedule) {
  const Prediction prediction = Predict(schedule);
  Strings steps;
  for (const size_t index : prediction.order) steps.push_back(prediction.end.hosts[index].name);
  if (!prediction.end.reason.empty()) steps.push_back(prediction.end.reason);
  return steps;
}

}  // namespace gpuform::controller
