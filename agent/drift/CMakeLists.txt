add_library(agent_drift STATIC
  automatic_repair.cc clock_step.cc consequences.cc drift_detail.cc drift_explainer.cc
  drift_history.cc drift_tracker.cc drop_in_explainer.cc environment_explainer.cc folder_watch.cc
  hash_scan.cc installers.cc job_process.cc watch_job.cc node_scan.cc node_state.cc package_logs.cc
  watch_loop.cc watch_targets.cc watcher.cc)
target_link_libraries(agent_drift PUBLIC agent_engine proto_watch)
