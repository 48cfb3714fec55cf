add_library(controller_drift_json STATIC drift_json.cc)
target_link_libraries(controller_drift_json PUBLIC common_report proto_drift)

add_library(controller_watch STATIC dialer.cc streams.cc)
target_link_libraries(controller_watch PUBLIC controller_fleet)

add_library(controller_monitor STATIC
  alert_message.cc alert_queue.cc alerts.cc fleet_state.cc gpu_summary.cc history_writer.cc
  host_assessment.cc inventory_watch.cc membership.cc metrics.cc monitor.cc notifier.cc
  reopening_database.cc retention_clock.cc rollout_feed.cc roster.cc serve_file.cc serve_import.cc
  serve_store.cc webhook.cc)
target_link_libraries(controller_monitor
  PUBLIC controller_records controller_rollout PRIVATE common_report libcurl)
