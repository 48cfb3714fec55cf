add_library(controller_rollout STATIC
  admission.cc draft.cc drain.cc escort.cc escort_health.cc escort_switch.cc events.cc health.cc
  pools.cc results.cc rollout.cc runner.cc scheduler.cc store.cc survey.cc table.cc takeover.cc
  summary.cc turns.cc)
target_link_libraries(controller_rollout PUBLIC controller_fleet common_database common_report)
