add_library(controller_rollout STATIC
  local_paths.cc
  admission.cc builder.cc drain.cc transitions.cc health.cc host_executor.cc host_executor_health.cc
  host_executor_switch.cc host_progress.cc pools.cc results.cc rollout.cc runner.cc schedule.cc
  schedule_record.cc scheduler.cc summary.cc health_poll.cc rendering.cc conflicts.cc
  host_executor_blobs.cc)
target_link_libraries(controller_rollout
  PUBLIC controller_artifacts controller_fleet controller_records common_report)
target_sources(controller_rollout PRIVATE
  record_codec.cc store.cc store_file.cc store_history.cc store_import.cc store_rollouts.cc)
