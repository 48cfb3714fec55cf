add_library(controller_drift_json STATIC drift_json.cc)
target_link_libraries(controller_drift_json PUBLIC common_report proto_drift)

add_library(controller_watch STATIC dialer.cc streams.cc)
target_link_libraries(controller_watch PUBLIC controller_fleet)

add_library(controller_monitor STATIC
  alert_message.cc alerts.cc fleet_state.cc gpu_summary.cc host_assessment.cc metrics.cc monitor.cc
  notifier.cc retention_clock.cc rollout_feed.cc serve_store.cc webhook.cc)
target_link_libraries(controller_monitor PUBLIC controller_rollout PRIVATE common_report libcurl)
