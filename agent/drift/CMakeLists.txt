add_library(agent_drift STATIC
  clock_mark.cc clue.cc clues.cc consequences.cc examination.cc folder_watch.cc hash_scan.cc
  installers.cc job_process.cc jobs.cc ledger.cc node_state.cc package_logs.cc python_clues.cc
  self_repair.cc service_clues.cc sightings.cc targets.cc watch_loop.cc watcher.cc)
target_link_libraries(agent_drift PUBLIC agent_engine proto_watch)
